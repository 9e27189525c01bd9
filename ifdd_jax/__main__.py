"""`python -m ifdd_jax` is the `ifdd` command."""

from .experiments.cli.commands import main

if __name__ == "__main__":
    raise SystemExit(main())
