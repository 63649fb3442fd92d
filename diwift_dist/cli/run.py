"""Train from a table."""

import typer

app = typer.Typer()
