"""What a run of `solve` chose, and on what evidence, from its request and its arrays."""

import functools
from collections.abc import Iterator

import numpy as np

from ..features.base import Snapshot
from ..model.judging import DOUBTS, SOUND
from ..report.statistics import Interval
from ..settings import Plain


def _trial(
    arrays: Snapshot, name: str, seed: int, rival: str, score: str = "discounted return"
) -> str:
    if name not in arrays or not (lead := np.asarray(arrays[name])[seed])[3]:
        return ""
    found = Interval(lead[0], lead[1], lead[2], int(lead[3]))
    return f"it led {rival} by {found} in the {score} of {found.count} paired episodes"


def _of_model(arrays: Snapshot, seed: int) -> Plain:
    fault = int(arrays["world.judgement.fault"][seed])
    reward = float(arrays["world.judgement.scores"][seed, -1])
    judged = DOUBTS[fault] or f"it explains {reward:.0%} of the reward in held-out steps"
    trial = _trial(arrays, "trial.model", seed, "the direct learner")
    evidence = "; ".join(filter(None, [judged, trial]))
    return {"outcome": "planned in" if fault == SOUND else "dropped", "evidence": evidence}


def _of_start(arrays: Snapshot, seed: int) -> Plain:
    trial = _trial(arrays, "trial.start", seed, "the start").replace("it", "what was learned", 1)
    outcome = "kept" if arrays["start.kept"][seed] else "replaced"
    return {"outcome": outcome, "evidence": trial or "no pair of episodes has been played"}


def _of_rival(name: str, rival: str, arrays: Snapshot, seed: int) -> Plain:
    trial = _trial(arrays, f"trial.{name}", seed, rival, "return")
    evidence = trial.replace("it", "the learners' policy", 1) or "no pair of episodes was played"
    return {"outcome": "kept" if arrays[f"{name}.kept"][seed] else "dropped", "evidence": evidence}


def rows(request: Plain, arrays: Snapshot) -> Iterator[Plain]:
    """Those of a seed have its number, and the others hold for all seeds."""
    for row in request.get("decisions", []):
        yield {"seed": None} | row
    for choice, name, row_of in (
        ("model", "world.judgement.fault", _of_model),
        ("formula", "formula.kept", functools.partial(_of_rival, "formula", "the formula")),
        ("shared rules", "trial.objects", functools.partial(_of_rival, "objects", "the rules")),
        ("start", "start.kept", _of_start),
    ):
        for seed in range(len(arrays.get(name, ()))):
            yield {"seed": seed, "choice": choice} | row_of(arrays, seed)


def on_the_start(arrays: Snapshot) -> str:
    """A sentence, if the start is the result of some seed."""
    kept = np.asarray(arrays.get("start.kept", ()), bool)
    if not kept.any():
        return ""
    text = (
        f"In {kept.sum()} of {len(kept)} seeds nothing was shown to be better than the start, so "
    )
    if "start.matched" not in arrays:  # An earlier release kept only an imitation.
        return (
            f"{text}the policy follows that, in {np.min(arrays['start.agrees']):.1%} of its states."
        )
    return f"{text}that is the result."
