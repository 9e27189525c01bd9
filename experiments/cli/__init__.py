"""The `ifdd` command, with a module for each of its everyday subcommands."""

from .commands import main as main
