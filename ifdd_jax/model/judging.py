"""How well a model foresees real steps that it has not learned from, and whether to trust it."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._backend.defaults import near_host
from .._backend.keys import typed
from .._backend.pytrees import lane
from .._backend.regression import fitted_values
from ..experience.transitions import Transitions
from ..features.base import Snapshot
from ..saving.layout import saved_as
from ..saving.snapshots import flatten, unflatten
from . import rules
from .inputs import Inputs, kinds_of
from .rules import ModelParameters, Unlearnable

ROWS, DRAWS = 1024, 16
HIDDEN = 0.15  # the mean share of the changes that the step before may explain beyond the model
WORSE = 0.15  # how much worse than a constant it may foresee the reward, or the mean change
STRAYS = 0.02  # the share of its steps that may lead to states which do not exist
PLENTY = 5000  # steps
SLIPPED = 0.05  # by so much a model's scores may fall in new steps, before it is learned anew
BLOCK, FOLDS = 25, 5  # One in so many blocks of steps is held out.
DOUBTS = (
    "",
    "it has seen no reward that differs from the others",
    "the step before foretells its errors, so the variables hide a part of the state",
    "it foresees too little of the steps that it has not seen",
    "the steps give no rules, or too many",
    "its policy lost to one from the real steps, in real episodes",
    "it foresees the reward worse than a constant does",
    "it imagines many states that the real steps never reach",
)
SOUND, UNREWARDED, NON_MARKOV, WRONG, UNLEARNED, OUTDONE, WRONG_REWARD, ASTRAY = range(8)


@saved_as("scores fault")
class Judgement(NamedTuple):
    # [target]: the share of a continuous change or of the reward that is explained, or else how
    # often a draw is right
    scores: np.ndarray
    fault: np.ndarray | np.int32  # which of the `DOUBTS`

    @property
    def doubt(self) -> str:
        return DOUBTS[int(self.fault)]


@near_host  # It runs a few times, so that LLVM's further passes would cost more than they save.
@functools.partial(
    jax.jit, static_argnums=(0, 5), compiler_options={"xla_backend_optimization_level": 1}
)
def _sampled(
    inputs: Inputs,
    given: ModelParameters,
    state: jax.Array,
    action: jax.Array,
    key: jax.Array,
    draws: int,
) -> jax.Array:
    def one(state: jax.Array, action: jax.Array, chance: jax.Array) -> jax.Array:
        after, reward, ended = rules.step(inputs, given, state, action, chance)
        return jnp.concatenate([after, ended[None].astype(jnp.float32), reward[None]])

    shape = draws, len(state), inputs.count + 2
    chances = jax.random.uniform(typed(key), shape, jnp.float32, 1e-6, 1 - 1e-6)
    return jax.vmap(jax.vmap(one), (None, None, 0))(state, action, chances)


def sampled(
    inputs: Inputs,
    given: ModelParameters,
    state: np.ndarray,
    action: np.ndarray,
    key: np.ndarray,
    draws: int,
) -> np.ndarray:
    """[draw, row, target]"""
    return np.asarray(_sampled(inputs, given, state, action, key, draws))


def _foretold(errors: np.ndarray, before: np.ndarray) -> np.ndarray:
    """[target]: the variance of the errors that is linear in what came before, beyond chance."""
    before = np.hstack([before, np.ones((len(before), 1))])
    if len(before) < 4 * before.shape[1]:
        return np.zeros(errors.shape[1])
    left = errors - fitted_values(before, errors, 1e-9 * (before**2).sum(0) + 1e-30)
    return errors.var(0) - left.var(0) * len(before) / (len(before) - 2 * before.shape[1])


def _reward_error(drawn: np.ndarray, truth: np.ndarray) -> float:
    """The mean squared error of the reward, in the draws that end where the real step did.

    An end that is rare cannot be foreseen to the step, and that says nothing of the reward's rules.
    """
    alike = drawn[..., -2] == truth[:, -2]
    errors = ((drawn[..., -1] - truth[:, -1]) * alike).sum(0) / np.maximum(alike.sum(0), 1)
    return float((errors**2).mean())


def _goes_astray(known: np.ndarray, real: np.ndarray, drawn: np.ndarray) -> bool:
    """Whether the drawn states are new over twice as often as the real ones. Each is a row.

    Every variable may be nearly always right, and yet their combination often impossible. The rules
    say anything there, and a plan would seek out what they say.
    """
    if not real.size:
        return False
    kinds = kinds_of(np.vstack([known, real, drawn], dtype=np.int32, casting="unsafe"))
    is_new = ~np.isin(kinds[len(known) :], kinds[: len(known)])
    return is_new[len(real) :].mean() > 2 * (is_new[: len(real)].sum() + 1) / len(real) + STRAYS


def judged(
    inputs: Inputs, given: ModelParameters, seen: Transitions, unseen: Transitions
) -> Judgement:
    """The verdict on a model that was learned from the `seen` steps."""
    steps, count = unseen.steps, inputs.count
    rows = np.resize(np.random.default_rng(0).permutation(len(unseen.first)), ROWS)
    drawn = sampled(
        inputs, given, steps.state.obs[rows], steps.action[rows], np.zeros(2, "u4"), DRAWS
    )
    rows, drawn = rows[: len(unseen.first)], drawn[:, : len(unseen.first)].astype(float)
    z, some = inputs.rows(steps), lane(steps, rows)
    truth = np.column_stack([z[rows, inputs.after : inputs.change], some.terminated, some.reward])
    moves = truth - np.pad(some.state.obs, ((0, 0), (0, 2)))
    errors, lacks_next = truth - drawn.mean(0), np.isnan(some.after.obs).any(1)
    errors[lacks_next, :count] = 0
    spread = np.minimum(moves.var(0, float), truth.var(0, float))
    squares = np.maximum((errors**2).mean(0) - drawn.var(0, ddof=1).mean(0) / DRAWS, 0)
    explained = np.where(spread > 0, 1 - squares / np.maximum(spread, 1e-300), squares < 1e-9)
    smooth = np.append(inputs.real, [False, True])
    scores = np.where(smooth, explained, (drawn == truth).mean((0, 1))).astype(np.float32)

    follows = (rows > 0) & ~steps.terminated[rows - 1] & ~steps.cut[rows - 1]
    before = z[rows[follows] - 1, inputs.change : inputs.ended]
    observed = len(inputs.problem.observations.sizes)  # The past always foretells a lagged one.
    shares = (_foretold(errors[follows], before) / np.maximum(spread, 1e-300))[:observed].clip(0, 1)
    hidden = shares.sum() / max(1, np.count_nonzero(spread[:observed]))
    wrong = explained[:count][inputs.real].clip(-1, 0).sum() < -WORSE * inputs.real.sum()
    misled = explained[-1] < -WORSE and _reward_error(drawn, truth) > (1 + WORSE) * spread[-1]
    discrete, goes_on = ~inputs.real, ~some.terminated & ~lacks_next
    states = seen.steps.state.obs, some.after.obs[goes_on], drawn[0, goes_on, :count]
    astray = _goes_astray(*(x[:, discrete] for x in states))
    faults = {NON_MARKOV: hidden > HIDDEN, WRONG: wrong, WRONG_REWARD: misled, ASTRAY: astray}
    return Judgement(scores, np.int32(next(filter(faults.get, faults), SOUND)))


def _held_out(count: int) -> np.ndarray:
    block = min(BLOCK, 1 + count // (4 * FOLDS))
    return np.arange(count) // block % FOLDS == FOLDS // 2


def still_serves(
    inputs: Inputs, given: ModelParameters, before: Judgement, real: Transitions
) -> bool:
    """Whether a sound model of plenty of these steps does as well in all of them as `before`.

    It must have been learned from about half of them, or else have served for those.
    """
    if before.fault or len(real.first) < 2 * PLENTY:
        return False
    held = _held_out(len(real.first))
    now = judged(inputs, given, real.part(~held), real.part(held))
    losses = before.scores - now.scores
    return not now.fault and max(losses[: inputs.count].mean(), losses[-1]) < SLIPPED


def examined(
    inputs: Inputs, real: Transitions, final: bool = True
) -> tuple[ModelParameters, Judgement]:
    """A model of all the steps, judged by one that was learned without some of them.

    Unless it is `final`, or the steps are few, the latter is good enough.
    """
    from .learning import learned  # Numba takes a moment to import.

    held = _held_out(len(real.first))
    try:
        if not held.any():
            raise Unlearnable
        given = learned(inputs, seen := real.part(~held))
        found = judged(inputs, given, seen, real.part(held))
        if not found.fault and (final or len(held) < PLENTY):
            given = learned(inputs, real)
    except Unlearnable:
        return unlearned(inputs)
    rewards, ends = real.steps.reward, real.steps.terminated
    if not found.fault and not np.ptp(rewards) and not (rewards[0] and ends.any()):
        found = found._replace(fault=np.int32(UNREWARDED))
    return given, found


def unlearned(inputs: Inputs) -> tuple[ModelParameters, Judgement]:
    return rules.blank(inputs), Judgement(np.zeros(inputs.count + 2, "f4"), np.int32(UNLEARNED))


def as_arrays(world: tuple[ModelParameters, Judgement] | None) -> Snapshot:
    return flatten({"world": {"rules": world[0], "judgement": world[1]}}) if world else {}


def from_arrays(inputs: Inputs, saved: Snapshot) -> tuple[ModelParameters, Judgement]:
    given, judgement = unlearned(inputs)
    return unflatten(given, saved, "world.rules"), unflatten(judgement, saved, "world.judgement")
