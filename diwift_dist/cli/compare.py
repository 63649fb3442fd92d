"""Compare with the baselines."""

import typer

app = typer.Typer()
