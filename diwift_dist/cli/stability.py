"""The accuracy-stability front."""

import typer

app = typer.Typer()
