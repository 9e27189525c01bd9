"""What is static in a run of `solve`."""

import dataclasses
from collections.abc import Callable

from ..._backend.fusion import fused
from ..._backend.pytrees import T
from ...analysis.rarity import Rarity
from ...envs.base import EnvState
from ...experience.outcome import Relay
from ...experience.simulator import Simulator
from ...features.base import Sizes
from ...spaces.parts import PartsSpace


@dataclasses.dataclass(frozen=True)
class SolvingSpec:
    """Code is compiled once for each."""

    world: Simulator | Relay
    sizes: Sizes
    widths: tuple[int, ...]  # values that are one to the bonus for novelty
    num_actions: int
    num_envs: int
    segments: int  # in the replay buffer; a multiple of `num_envs`
    window: int  # the segments that a round of discovery reads
    kernels: bool  # whether the learner's loops are fused
    simple: bool  # whether the environment can be fused with them
    parts: PartsSpace | None  # of the action, if they are autoregressive or continuous
    autoregressive: bool
    raw_values: int = 0  # the variables whose values the replay buffer keeps, for a model
    rare: Rarity | None = None  # if rewards must be sought
    offset: float = 0.0  # The learner takes it off each reward, and its values lack it too.
    finite: bool = False  # Nothing is earned after the time limit.

    def given(self, parameters: EnvState) -> "SolvingSpec":
        """In the world of these data."""
        if parameters is None or isinstance(self.world, Relay):
            return self
        return dataclasses.replace(self, world=self.world.given(parameters))

    def kernel(self, function: Callable[..., T]) -> Callable[..., T]:
        return fused(function) if self.kernels else function
