"""The `ifdd` command."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from .. import __version__
from ..running.interrupts import Terminated
from . import ablation, bench, explain_command, optimum_command, paper, train_command, tune_command
from .process import configure_jax

COMMANDS: dict[str, tuple[ModuleType, str]] = {
    "train": (train_command, "train many seeds, and save the results"),
    "explain": (explain_command, "read a saved policy"),
    "tune": (tune_command, "search for hyperparameters"),
    "optimum": (optimum_command, "solve a domain exactly"),
    "paper": (paper, "repeat every experiment of the paper"),
    "ablate": (ablation, "measure what each option of the best preset adds"),
    "bench": (bench, "measure speed and memory"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def parser() -> argparse.ArgumentParser:
    main = _Parser(prog="ifdd", description="Reinforcement learning that discovers its features.")
    main.add_argument("--version", action="version", version=__version__)
    commands = main.add_subparsers(dest="command", required=True)
    for name, (module, summary) in COMMANDS.items():
        module.configure(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        )
    return main


def _say(text: object) -> None:
    print("ifdd:", *str(text).split(), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    try:
        args = parser().parse_args(argv)
        configure_jax()
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            COMMANDS[args.command][0].run(args)
    except (ValueError, OSError, ImportError) as error:
        _say(f"error: {error}")
        return 2
    except KeyboardInterrupt as interrupt:
        _say("interrupted" + (f"; {interrupt}. Go on with --resume." if str(interrupt) else ""))
        return 130
    except Terminated as end:
        _say(f"terminated; {end.message}. Go on with --resume.")
        return 143
    return 0
