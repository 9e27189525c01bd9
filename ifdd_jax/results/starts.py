"""The user's start as the result of a run, where nothing was shown to be better."""

import json
from collections.abc import Callable
from typing import NoReturn, Self

import jax
import numpy as np

from .._backend.keys import Keys, one_key
from .._backend.pytrees import lane
from ..analysis import checks
from ..analysis.checks import Baselines, Checks
from ..analysis.evaluator import Evaluator
from ..analysis.functions import takes_legal
from ..analysis.pasts import own_reset
from ..analysis.recording import acting
from ..envs.base import whole
from ..experience.evaluation import MAX_EPISODES
from ..experience.python_envs import AnyEnvironment
from ..experience.rollouts import rollout, scores_of
from ..experience.steps import Scores
from ..features.base import Snapshot
from ..spaces.actions import Action
from ..spaces.forms import Observation
from .policy import Policy, Tree
from .priority import PriorityRule

KINDS: dict[str, type[Policy]] = {x.kind: x for x in (Policy, Tree, PriorityRule)}


def embedded(policy: Policy, prefix: str, seeds: int) -> Snapshot:
    """A policy's file, as arrays of each seed of a run."""
    header, arrays = policy.contents()
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    return {f"{prefix}.{k}": np.broadcast_to(x, (seeds, *np.shape(x))) for k, x in arrays.items()}


def extracted(arrays: Snapshot, prefix: str) -> Policy | None:
    """The inverse of `embedded`."""
    own = {k[len(prefix) + 1 :]: x[:1] for k, x in arrays.items() if k.startswith(f"{prefix}.")}
    if not own:
        return None
    header = json.loads(np.asarray(own["header"]).tobytes())
    return KINDS[header["kind"]].from_saved(header, own)


class Rule:
    """Your own function, where `solve` learned neither a better policy nor one that matches it.

    It acts, and can be evaluated and checked like a `Policy`. What needs features, such as `save`,
    `export` and `why`, only its `imitation` has. That `agrees` with it in a share of its choices.
    """

    has_memory = False

    def __init__(self, function: Callable, imitation: Policy, agrees: float) -> None:
        self.function = self._stands_for = function
        self.imitation, self.agrees, self.problem = imitation, agrees, imitation.problem

    def predict(self, observation: Observation, legal: Observation = None) -> Action:
        """The function's action, for an observation or for an array of them."""
        rows, actions = self.problem.read(observation, legal), self.problem.actions
        masks = np.asarray(rows.legal.after(np.full((len(rows.obs), len(actions.heads)), -1)))
        found, count = [], 1 + takes_legal(self.function)
        for row, mask in zip(np.ndindex(rows.shape), masks, strict=True):
            is_list = isinstance(observation, list)
            own = (
                lane(np.asarray(observation) if is_list else observation, row)
                if row
                else observation
            )
            action = self.function(*(own, actions.users_masks(mask))[:count])
            if isinstance(action, str):
                action = actions.from_levels(actions.levels(action)[None], ())
            found.append(action)
        if not rows.shape:
            return found[0]
        return jax.tree.map(
            lambda *x: np.reshape(x, rows.shape + np.shape(x[0])),
            *found,
            is_leaf=lambda x: isinstance(x, list),
        )

    __call__ = predict

    def actor(self) -> Self:
        """Itself, after a `reset`. The function keeps any past by itself."""
        self.reset()
        return self

    def reset(self) -> None:
        if reset := own_reset(self.function):
            reset()

    def evaluate(
        self, env: AnyEnvironment, key: jax.Array | None = None, *, episodes: int = 100
    ) -> Scores:
        """`Policy.evaluate`."""
        words, count = one_key(key), whole("episodes", episodes, 1, MAX_EPISODES)
        env, choose, width = acting(Evaluator(self.problem, env, key).env, self.function, words)
        scores = scores_of(rollout(env, choose, words, range(count), width), count, env.discount)
        return Scores(*np.array(scores, np.float32))

    def check(
        self,
        env: AnyEnvironment,
        key: Keys | None = None,
        *,
        baselines: Baselines | None = None,
        episodes: int = 100,
    ) -> Checks:
        """`Policy.check`."""
        evaluator = Evaluator(self.problem, env, key)
        return checks.of_policy(self.function, evaluator, baselines, episodes, False)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"this result is your own rule, which has no {name!r}; go on using your function, or "
            "take this result's imitation, which may do worse"
        )

    def __repr__(self) -> str:
        agreement = f", which agrees in {self.agrees:.1%} of its choices" * (self.agrees >= 0)
        return f"Your own rule: nothing was shown to be better. It has an imitation{agreement}."
