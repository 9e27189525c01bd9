import dataclasses

import pytest
from helpers import Bits

import ifdd_jax as ifdd


@dataclasses.dataclass(frozen=True)
class Rich(Bits):
    def step(self, key, state, action):
        state, reward, terminated = super().step(key, state, action)
        return state, 1000 * reward, terminated


@pytest.mark.slow
def test_tuning_finds_the_scale_of_the_threshold_and_drops_poor_settings():
    result = ifdd.tune(Rich(), ifdd.Agent(epsilon=0.5), steps=3000, trials=9, fixed=["n0"])
    low, high = result.ranges["threshold"]
    assert 500 < low < 5000 and high == pytest.approx(900 * low) and result.agent.n0 is None
    assert result.trials["seeds"] == [8] * 3 + [2] * 6
    assert result.trials["score"][0] > 3000 > result.trials["score"][-1]
    assert result.agent.features.threshold == result.trials["threshold"][0]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"ranges": {"speed": (1, 2)}}, "speed"),
        ({"ranges": {"step_size": (0, 1)}}, "step_size"),
        ({"score": "x"}, "score"),
    ],
)
def test_a_bad_search_is_refused(options, named):
    with pytest.raises(ValueError, match=named):
        ifdd.tune(Bits(), ifdd.Agent(), steps=100, **options)
