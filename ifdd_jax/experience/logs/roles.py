"""What each column of a log is for, by its name."""

import dataclasses
import re
from collections.abc import Collection, Sequence

from ...spaces.masks import KEYS
from ...spaces.standalone import folded

NAMES = {
    "action": ("action", "actions", "act"),
    "reward": ("reward", "rewards", "rew"),
    "episode": ("episode", "episodes", "episode_id", "eps_id", "episode_index", "trajectory_id"),
    "terminated": (
        *("terminated", "terminal", "terminals", "terminations", "terminateds", "is_terminal"),
    ),
    "truncated": ("truncated", "timeout", "timeouts", "truncations", "truncateds"),
    "legal": ("legal", *KEYS[:-1]),
    "propensity": (
        *("propensity", "propensities", "propensity_score", "pscore", "action_prob"),
        *("action_probability", "action_logp", "log_prob", "infos/action_log_probs"),
    ),
    "weight": (),
    "time": (),
}
SECOND_CHOICE = "act", "rew", "episodeindex", "trajectoryid", "actionlogp", "logprob"
DONE = "done", "dones", "islast"
OBSERVATIONS = "obs", "observation", "observations"
_OBSERVATION = re.compile(r"^(observations?|obs|states?|s)(\.|(?=$|[\[\d]))")
_NEXT = re.compile(r"^next\.?|(next|prime|tp1|t\+1|['′])(?=$|[\[.\d])")
_MAYBE_NEXT = re.compile(r"^(new|future)|(new|after|t1|2)(?=$|[\[.])")
_HINDSIGHT = re.compile(r"returns?togo|rtg|episode(return|reward|length)|advantages|valuetargets")
_BOOKKEEPING = re.compile(
    r"infos?|unrollid|agentindex|envid|vfpreds|actiondistinputs|weights|returns|discount|isfirst|"
    r"policy|prev(actions|rewards)|metadata|type"
)


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read a log. None of it is needed if the columns have their usual names."""

    action: str | Sequence[str] | None = None  # several for an action in parts
    reward: str | None = None
    episode: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    legal: str | None = None
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()  # variables, although they look like counters or stamps
    bins: int | None = None
    encoding: str | None = None
    decimal: str | None = None
    propensity: str | None = None
    weight: str | None = None
    time: str | None = None
    labels: Sequence[str] = ()  # variables whose values are codes, however they look

    def names(self, *roles: str) -> list[str]:
        """What the columns of these roles or options may be called, `folded`."""
        given = (NAMES.get(r, ()) if (x := vars(self)[r]) is None else x for r in roles)
        return [folded(name) for x in given for name in ([x] if isinstance(x, str) else x)]


def named(columns: Collection[str], wanted: Sequence[str], option: str) -> list[str]:
    """The columns that an option names."""
    found = []
    for name in [wanted] if isinstance(wanted, str) else wanted:
        if not (alike := [c for c in columns if folded(name) in (folded(c), stem(c))]):
            raise ValueError(f"{option} names {name!r}; the log has {', '.join([*columns][:30])}")
        found += [c for c in alike if folded(c) == folded(name)] or alike
    return found


def stem(name: str) -> str:
    """The name of the whole, for an entry such as `obs[0]` or `infos/goal`."""
    return re.split(r"[\[./]", folded(name))[0]


def action_columns(columns: Sequence[str], reading: Reading) -> list[str]:
    """Those that are named, or else those such as `action.price` and `action[0]`."""
    if reading.action is not None:
        return named(columns, reading.action, "action")
    if any(folded(name) in NAMES["action"] for name in columns):
        return []
    unread = named(columns, reading.ignore, "ignore")
    return [c for c in columns if stem(c) in NAMES["action"][:2] and c not in unread]


def roles_of(columns: Sequence[str], reading: Reading, single: bool) -> dict[str, str]:
    """The column of each role that the log has. For `single` decisions, endings do not matter."""
    given = {role: name for role in NAMES if (name := vars(reading)[role]) is not None}
    if parts := action_columns(columns, reading):
        given["action"] = parts[0]
    roles = {role: named(columns, [name], role)[0] for role, name in given.items()}
    taken = [*named(columns, reading.ignore, "ignore"), *named(columns, reading.keep, "keep")]
    free = [c for c in columns if c not in taken and c not in roles.values()]
    for role in (role for role in NAMES if role not in given):
        found = [c for c in free if folded(c) in reading.names(role)]
        found = [c for c in found if folded(c) not in SECOND_CHOICE] or found
        if len(found) > 1:
            raise ValueError(
                f"{found[0]!r} and {found[1]!r} could both be the {role}; name one (--{role})"
            )
        roles |= dict(zip([role], found, strict=False))
    for role in (role for role in ("action", "reward") if role not in roles):
        raise ValueError(
            f"the log has no column `{role}`, only {', '.join(columns[:30])}; "
            f"say which it is ({role}=, or --{role})"
        )
    for name in (c for c in free if folded(c) in DONE):
        if not single and not roles.keys() & {"terminated", "truncated"}:
            raise ValueError(
                f"{name!r} may mark true endings or time limits; say which (--terminated {name}, "
                f"or --truncated {name})"
            )
        roles["done"] = name
    return roles


def _part(name: str) -> str:
    """Which part of the state a column is, the same for `obs[0]` and `observations[0]`."""
    return _OBSERVATION.sub("", name)


def successors(columns: Collection[str]) -> dict[str, tuple[str | None, bool]]:
    """The columns that may hold the next step: each with its present, and whether that is sure."""
    present, found = {_part(folded(name)): name for name in columns}, {}
    for name in columns:
        for marks in _NEXT, _MAYBE_NEXT:
            if (rest := marks.sub("", folded(name), 1)) != folded(name):
                base, whole = present.get(_part(rest)), bool(_OBSERVATION.match(rest))
                sure = marks is _NEXT or (whole and ("[" in rest or folded(name).startswith("new")))
                if base not in (None, name) or (whole and sure):
                    found[name] = base, sure
                    break
    return found


def why_no_state(name: str, stems: Collection[str]) -> str | None:
    """Why a column is no part of the state, to judge by its name and the `stems` of all."""
    if _HINDSIGHT.fullmatch(stem(name)) or folded(name) in map(folded, NAMES["propensity"]):
        return "it is only known after the action"
    has_observations = any(x in stems for x in OBSERVATIONS)
    return "it is not observed" if has_observations and _BOOKKEEPING.fullmatch(stem(name)) else None
