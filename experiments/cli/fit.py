"""`ifdd fit`: learn from a log, report, and leave the results in a folder."""

import argparse
import dataclasses
from pathlib import Path

from ...algorithms.fit.fit import checked, fit_log
from ...algorithms.fit.methods import Fitter
from ...experience.logs.reading import NAMES, Reading, read
from ...features.conditions.table import Conditions
from ...loading import RUN_FILE
from ...report.listing import Listing
from ...running.driver import report
from . import flags, folder, runs

SETTINGS = flags.fields_of(Fitter) | flags.fields_of(Conditions)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "log", help="a CSV or Parquet file, a Minari dataset's folder, or minari:ID"
    )
    parser.add_argument(
        "--seed", type=flags.integer, default=0, help="chooses the held-out episodes"
    )
    runs.add_output(parser)
    add = parser.add_argument_group("reading the log").add_argument
    for role, names in NAMES.items():
        add(f"--{role}", metavar="COLUMN", help=f"if it is not called {' or '.join(names[:2])}")
    several: dict = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
    add("--ignore", help="columns to leave out", **several)
    add("--keep", help="variables that look like counters or stamps", **several)
    add("--bins", type=flags.integer, help="for each continuous variable (default: 32)")
    add("--encoding", help="of a CSV file (default: utf-8)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="if the other separates thousands")
    flags.add_settings(parser, SETTINGS, "Only --discount is needed.")


def run(args: argparse.Namespace) -> None:
    settings = flags.given_settings(args, SETTINGS)
    if (discount := settings.pop("discount", None)) is None:
        raise ValueError("--discount is required: how much the next step counts, such as 0.95")
    fitter, key = checked(discount, None, settings), flags.keys_of(args.seed, 1)
    reading = Reading(
        **{field.name: vars(args)[field.name] for field in dataclasses.fields(Reading)}
    )
    log, out = read(args.log, reading), args.out or runs.default_folder(Path(args.log).stem, "fit")
    rows, ended = len(log.frame), int(log.steps.terminated.sum())
    print(f"Read {rows:,} rows in {log.first.sum():,} episodes, of which {ended:,} terminate.")
    print(Listing.from_rows(log.columns).to_text(), end="\n\n", flush=True)
    origin = {"domain": args.log, "method": fitter.method, "preset": None, "seed": args.seed}
    with folder.claimed(out, False, args.overwrite) as place:
        result = report(fit_log(log, fitter, None, key, progress=True))
        result.save(place / RUN_FILE)
        tables = {"estimates": result.estimates, "departures": result.departures}
        origin |= {name: table.to_records() for name, table in tables.items()}
        folder.write_reports(result, place, origin, "td_errors")
    print(result)
    print(f"\nWrote {folder.SUMMARY_FILE}, {folder.PLOT_FILE} and {RUN_FILE} to {out}")
