"""The command line: arguments in, text out."""

from rushlight.cli.commands import main

__all__ = ["main"]
