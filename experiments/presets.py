"""Named settings for each domain and method."""

import dataclasses

from ..algorithms.paper.agent import Agent
from ..features.base import Features
from ..features.baselines.atc import ATC
from ..features.baselines.random import Random
from ..features.baselines.sdm import SDM
from ..features.baselines.tabular import Tabular
from ..features.ifdd.settings import IFDD
from ..features.initial import Initial
from ..settings import Plain

METHODS: dict[str, type[Features]] = {
    "ifdd": IFDD,
    "initial": Initial,
    "tabular": Tabular,
    "random": Random,
    "atc": ATC,
    "sdm": SDM,
}
PRESETS = ("paper", "tuned", "best", "general")

# The paper's protocol is SARSA(0), ε = 0.1 and 100,000 steps, which are the defaults.
PAPER: dict[str, Plain] = {
    "pendulum": {"threshold": 0.2, "step_size": 0.1, "n0": 1000},
    "blocksworld": {"threshold": 2.5, "step_size": 0.1, "n0": 1000},
    "surveillance": {"threshold": 5000, "step_size": 0.5, "n0": 1000},
    "rescue": {"threshold": 1000, "step_size": 1.0, "n0": 1000},
}

# What `ifdd tune DOMAIN --method METHOD` found; SDM had `--trials 9 --seeds 1`.
TUNED: dict[str, dict[str, Plain]] = {
    "ifdd": {
        "pendulum": {"step_size": 0.363, "n0": 381, "threshold": 1.88},
        "blocksworld": {"step_size": 0.0464, "n0": 140, "threshold": 0.0187},
        "surveillance": {"step_size": 0.318, "n0": 806000, "threshold": 12300},
        "rescue": {"step_size": 0.0961, "n0": 39600, "threshold": 1600},
    },
    "initial": {
        "pendulum": {"step_size": 0.0775, "n0": 96.8},
        "blocksworld": {"step_size": 0.674, "n0": 200},
        "surveillance": {"step_size": 0.952, "n0": 793},
        "rescue": {"step_size": 0.952, "n0": 793},
    },
    "tabular": {
        "pendulum": {"step_size": 0.0155, "n0": 74.1},
        "blocksworld": {"step_size": 0.952, "n0": 793},
        "surveillance": {"step_size": 0.0299, "n0": 11300},
        "rescue": {"step_size": 0.286, "n0": 205000},
    },
    "random": {
        "pendulum": {"step_size": 0.674, "n0": 200},
        "blocksworld": {"step_size": 0.286, "n0": 205000},
        "surveillance": {"step_size": 0.952, "n0": 793},
        "rescue": {"step_size": 0.952, "n0": 793},
    },
    "atc": {
        "pendulum": {"step_size": 0.363, "n0": 381, "patience": 19.5},
        "blocksworld": {"step_size": 0.0564, "n0": 2600, "patience": 11.1},
        "surveillance": {"step_size": 0.286, "n0": 205000, "patience": 2.03},
        "rescue": {"step_size": 0.286, "n0": 205000, "patience": 2.03},
    },
    "sdm": {
        "pendulum": {"step_size": 0.252, "n0": 66400, "radius": 0.075},
        "blocksworld": {"step_size": 0.252, "n0": 66400, "radius": 0.075},
        "surveillance": {"step_size": 0.0351, "n0": 402000, "radius": 0.339},
        "rescue": {"step_size": 0.514, "n0": 1090, "radius": 0.569},
    },
}

# `decay_steps` and `until` are shares of the steps here.
_ANNEALED = {"rule": "q_learning", "decay_steps": 1.0, "final_step_size": 0.0}
_LONG = _ANNEALED | {"epsilon": 0.3, "until": 0.8, "seeds": 10, "eval_episodes": 1000}
BEST: dict[str, Plain] = {
    "pendulum": _LONG
    | {"steps": 1_000_000, "threshold": 0.2, "step_size": 0.2, "eval_episodes": 100},
    "blocksworld": _LONG
    | {"steps": 2_000_000, "relevance": "plus", "threshold": 0.06, "step_size": 0.2}
    | {"initial_value": 0.1},
    "surveillance": _LONG
    | {"steps": 10_000_000, "relevance": "plus", "threshold": 90, "step_size": 0.6}
    | {"final_epsilon": 0.1, "initial_value": 60, "trace_decay": 0.7, "trace_length": 6}
    | {"eval_episodes": 300},
    "rescue": _LONG
    | {"steps": 40_000_000, "threshold": 600, "step_size": 0.25}
    | {"epsilon": 0.7, "final_epsilon": 0.01, "initial_value": 20}
    | {"trace_decay": 0.7, "trace_length": 4},
}
GENERAL: Plain = _ANNEALED | {
    "step_size": 0.5,
    "final_step_size": 0.01,
    "epsilon": 0.5,
    "initial_value": 1.0,
    "final_epsilon": 0.05,
    "seeds": 4,
}


@dataclasses.dataclass(frozen=True)
class Preset:
    """An agent with the protocol that goes with it."""

    name: str
    agent: Agent
    steps: int = 100_000
    seeds: int = 30
    eval_episodes: int = 20


def score_of(domain: str) -> str:
    """The attribute of `Run` by which a domain is judged."""
    return "lengths" if domain == "pendulum" else "returns"


def preset(
    domain: str, name: str | None = None, *, method: str = "ifdd", steps: int | None = None
) -> Preset:
    """`paper`, `tuned` or `best` for one of the paper's domains, or `general` for any problem.

    Given `steps`, the schedules are stretched to fit them.

    >>> preset("rescue").agent.features.threshold
    1000.0
    """
    name = name or ("paper" if domain in PAPER else "general")
    if method not in METHODS:
        raise ValueError(f"unknown method {method!r}; choose from {', '.join(METHODS)}")
    if name not in PRESETS:
        raise ValueError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
    if name != "general" and domain not in PAPER:
        raise ValueError(f"the preset {name!r} is for {', '.join(PAPER)}; use 'general'")
    settings = dict(GENERAL if name == "general" else (BEST if name == "best" else PAPER)[domain])
    protocol = {
        key: settings.pop(key) for key in ("steps", "seeds", "eval_episodes") if key in settings
    }
    chosen = Preset(name, Agent(), **protocol | ({} if steps is None else {"steps": steps}))
    for key in settings.keys() & {"decay_steps", "until"}:
        settings[key] = max(1, round(settings[key] * chosen.steps))
    agent = chosen.agent.replace(**settings)
    if method != "ifdd":
        agent = agent.replace(features=Random(agent) if method == "random" else METHODS[method]())
    if name == "tuned" or (name == "paper" and method != "ifdd"):
        agent = agent.replace(**TUNED[method][domain])
    return dataclasses.replace(chosen, agent=agent)
