"""`ifdd fit`: learn from a log, report, and leave the results in a folder."""

import argparse
import dataclasses
from pathlib import Path

from ...algorithms.fit.fit import checked, fit_log
from ...algorithms.offline.methods import Fitter
from ...experience.logs.reading import read
from ...experience.logs.roles import NAMES, Reading
from ...features.conditions.table import Conditions
from ...loading import RUN_FILE
from ...running.driver import report
from ...running.rescue import rescue
from . import flags, folder, runs

SETTINGS = flags.fields_of(Fitter) | flags.fields_of(Conditions)
OTHER_ROLES = {
    "action": "if it is not called action; repeat it for each part of one",
    "weight": "how much each single decision counts",
    "time": "what orders the rows",
}


def _limit(text: str) -> tuple[str, float]:
    action, share = text.rsplit("=", 1)
    return action, float(share)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "log", help="a CSV or Parquet file, a Minari dataset's folder, or minari:ID"
    )
    parser.add_argument(
        "--seed", type=flags.integer, default=0, help="deals the episodes to the folds"
    )
    parser.add_argument(
        "--limit",
        nargs="+",
        action="extend",
        default=[],
        type=_limit,
        metavar="ACTION=SHARE",
        help="with --discount 0: the largest share of an action, such as email=0.2",
    )
    flags.add_model(parser, "if the log allows it")
    runs.add_output(parser)
    add = parser.add_argument_group("reading the log").add_argument
    for role, names in NAMES.items():
        usual = f"if it is not called {' or '.join(names[:2])}"
        more: dict = {"action": "append"} if role == "action" else {}
        add(f"--{role}", metavar="COLUMN", help=OTHER_ROLES.get(role, usual), **more)
    several: dict = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
    add("--ignore", help="columns to leave out", **several)
    add("--keep", help="variables that look like counters or stamps", **several)
    add("--labels", help="variables whose values are codes, however they look", **several)
    add("--bins", type=flags.integer, help="for each continuous variable (default: 32)")
    add("--encoding", help="of a CSV file (default: utf-8)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="if the other separates thousands")
    flags.add_settings(parser, SETTINGS, "Only --discount is needed.")


def run(args: argparse.Namespace) -> None:
    settings = flags.given_settings(args, SETTINGS)
    if (discount := settings.pop("discount", None)) is None:
        raise ValueError(
            "--discount is required: how much the next step counts, such as 0.95, or 0 if each "
            "row is a decision of its own"
        )
    fitter, key = checked(discount, None, settings), flags.keys_of(args.seed, 1)
    reading = Reading(
        **{field.name: vars(args)[field.name] for field in dataclasses.fields(Reading)}
    )
    log = read(args.log, reading, discount == 0)
    out = args.out or runs.default_folder(Path(args.log).stem, "fit")
    rows, ended = log.frame.index.nunique(), int(log.steps.terminated.sum())
    course = f" in {log.first.sum():,} episodes, of which {ended:,} terminate" * (discount > 0)
    origin = {"domain": args.log, "method": fitter.method, "preset": None, "seed": args.seed}
    with folder.claimed(out, False, args.overwrite) as place:
        result = report(fit_log(log, fitter, None, key, True, dict(args.limit), args.model))
        try:
            result.save(place / RUN_FILE)
        except BaseException as error:
            rescue(result, error, None)
            raise
        tables = {
            "estimates": result.estimates,
            "baselines": result.baselines,
            "departures": result.departures,
        }
        origin["gain"], origin["gain ±"] = result.gain[:2] if result.gain.count else (None, None)
        origin |= {name: table.to_records() for name, table in tables.items()}
        folder.write_reports(result, place, origin, "td_errors")
    print(result, f"Read {rows:,} rows{course}:", result.columns.to_text(), sep="\n\n")
    print(f"\nWrote {folder.SUMMARY_FILE}, {folder.PLOT_FILE} and {RUN_FILE} to {out}")
