"""Inspect and score tables."""

import typer

app = typer.Typer()
