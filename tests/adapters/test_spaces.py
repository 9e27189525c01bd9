import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from ifdd_jax import Discretizer

BOX = spaces.Box(np.float32([0, -10]), np.float32([1, 30]))
FOUR = Discretizer(BOX, bins=4)
ON_DEVICE = jax.jit(lambda x: FOUR.encode(x, jnp))


@pytest.mark.parametrize(
    ("value", "bins", "clipped"),
    [
        ([0, -10], [0, 0], [False, False]),
        ([0.25, 0], [1, 1], [False, False]),
        ([0.2499999, 19.99], [0, 2], [False, False]),
        ([1, 30], [3, 3], [False, False]),
        ([-0.1, np.inf], [0, 3], [True, True]),
    ],
)
def test_edges_and_bounds(value, bins, clipped):
    for result in (FOUR.checked(value), ON_DEVICE(jnp.array(value, jnp.float32))):
        assert [x.tolist() for x in result] == [bins, clipped]


@given(st.floats(-2, 2), st.floats(-50, 50))
def test_host_and_device_agree(x, y):
    assert FOUR([x, y]).tolist() == ON_DEVICE(np.float32([x, y]))[0].tolist()


def test_every_kind_of_space():
    space = spaces.Dict(
        cards=spaces.MultiDiscrete([3, 4], start=[1, -1]),
        lights=spaces.MultiBinary(2),
        pair=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(5, 7, (), np.int64)]),
    )
    encode = Discretizer(space)
    assert [(v.name, v.size) for v in encode.variables] == [
        *[("cards[0]", 3), ("cards[1]", 4), ("lights[0]", 2), ("lights[1]", 2)],
        *[("pair[0]", 3), ("pair[1]", 3)],
    ]
    assert encode({"cards": [3, -1], "lights": [0, 1], "pair": (-1, 6)}).tolist() == [
        2,
        0,
        0,
        1,
        0,
        1,
    ]
    assert [v.label(0) for v in encode.variables] == ["1", "-1", "0", "0", "-1", "5"]


def test_bins_by_variable_and_from_samples():
    chosen = Discretizer(BOX, names=["x", "v"], bins={"x": [0, 0.1, 1], 1: 2}, bounds={"v": (0, 4)})
    assert [v.labels for v in chosen.variables] == [("[0, 0.1)", "[0.1, 1]"), ("[0, 2)", "[2, 4]")]
    samples = np.random.default_rng(0).exponential(size=(1000, 2))
    fitted = Discretizer(spaces.Box(-np.inf, np.inf, (2,)), bins=4, samples=samples)
    assert np.bincount([fitted(sample)[0] for sample in samples]).tolist() == [250] * 4


@pytest.mark.parametrize(
    ("space", "options", "named"),
    [
        (gymnasium.make("CartPole-v1").observation_space, {}, r"'obs\[1\]' is unbounded.*bounds="),
        (spaces.Box(-3.4e38, 3.4e38, (1,)), {}, "unbounded"),
        (BOX, {"bounds": {"speed": (0, 1)}}, "names 'speed'"),
        (BOX, {"bounds": (1, 0)}, "rising"),
        (BOX, {"bins": [2, 2, 2]}, "3 entries for 2"),
        (BOX, {"bins": 0}, "bins"),
        (spaces.Text(3), {}, "Text"),
        (spaces.Box(0, 255, (210, 160, 3), np.uint8), {}, "16,384"),
    ],
)
def test_a_space_that_cannot_be_binned_is_refused(space, options, named):
    with pytest.raises(ValueError, match=named):
        Discretizer(space, **options)


@pytest.mark.parametrize(
    ("space", "value", "named"),
    [
        (BOX, [0.5, np.nan], r"'obs\[1\]'.*NaN"),
        (BOX, [0.5], "shape"),
        (spaces.Discrete(3, start=1), 0, "one of 1 to 3"),
        (spaces.Discrete(3), 1.5, "one of 0 to 2"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}, "lacks 'a'"),
    ],
)
def test_a_bad_observation_is_refused(space, value, named):
    with pytest.raises(ValueError, match=named):
        Discretizer(space)(value)
