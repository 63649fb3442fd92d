"""Send a run to a Ray cluster."""

import typer

app = typer.Typer()
