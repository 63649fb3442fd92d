"""Scheduled retraining and rollback."""

import typer

app = typer.Typer()
