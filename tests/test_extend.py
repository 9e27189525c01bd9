"""The extensions of the guide work everywhere, and broken ones are refused by name."""

import dataclasses
import json
import re
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import ROOT, Bits, assert_same, keys

import ifdd_jax as ifdd
from ifdd_jax import extend

BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text("utf-8"), re.S)


@pytest.fixture
def guide():
    names = {"__name__": __name__}
    for block in BLOCKS[:3]:
        exec(block, names)
    return names


def agent_of(guide, kind):
    if kind == "representation":
        return ifdd.Agent(guide["Windows"](width=3), epsilon=0.5)
    features = ifdd.IFDD(2.0, relevance=guide["Fading"](0.99))
    return ifdd.Agent(features, rule=guide["ExpectedSarsa"](0.2), epsilon=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rule and relevance", "representation"])
def test_the_guides_parts_train_resume_and_work_in_a_learner(guide, kind, tmp_path):
    agent, path = agent_of(guide, kind), tmp_path / "run.npz"
    straight = ifdd.train(Bits(), agent, keys(4), steps=2000)
    assert straight.returns[:, -1].mean() > 3
    for steps in (700, 2000):
        ifdd.train(Bits(), agent, keys(4), steps=steps, save=path, resume=True)
    assert_same(ifdd.load(path), straight)

    learner = ifdd.Learner([2, 2, 2], 2, agent.replace(discount=0.5))
    assert learner.update([0, 1, 1], 1, 3.0, [1, 1, 1], None if "rule" in kind else 0, False) == 3
    learner.save(path)
    assert ifdd.load(path).policy().q_values([0, 1, 1])[1] == pytest.approx(0.3)


@pytest.mark.slow
def test_a_relevance_finds_the_same_on_the_host_and_on_the_device(guide):
    agent = agent_of(guide, "rule").replace(fade=[0.9, 0.99, 0.9, 1.0])
    host, device = (
        ifdd.train(Bits(), agent.replace(on_device=on), keys(4), steps=600) for on in (False, True)
    )
    assert host.policy(3).features == device.policy(3).features
    assert host.feature_counts[3, -1] > host.feature_counts[0, -1]


@pytest.mark.slow
def test_the_checker_passes_what_is_sound(guide):
    for part in (guide["Fading"](), guide["Windows"](), extend.GreedyGQ(), ifdd.Tabular()):
        assert ifdd.check_extension(part) is None


class Vector(extend.Rule):
    def next_value(self, after):
        return after.q


class Branching(extend.Relevance):
    def accumulate(self, total, error, visits):
        return total + error if error > 0 else total


class Stray(extend.QLearning):
    def corrections(self, transition, error, extras):
        return [extend.Change("u", transition.active, transition.action, error)]


class Undeclared(extend.QLearning):
    rate: float = extend.number(0.5, "a setting without the decorator")


@extend.arrays
class Overflowing(extend.Table):
    capacity = 2

    def activate(self, obs):
        return extend.Active(obs[1:2])


@dataclasses.dataclass(frozen=True)
class Small(extend.Features):
    def init(self, sizes, num_actions, initial_value):
        return Overflowing(sizes, jnp.int32(2), jnp.int32(0))


@pytest.mark.parametrize(
    ("part", "named"),
    [
        (
            type("Bare", (extend.Rule,), {})(),
            "Bare.next_value must return one float32, but it is missing",
        ),
        (Vector(), r"Vector.next_value must return one float32, not float32\[3\]"),
        (Branching(), "Branching.accumulate must return one float32, but it failed under JAX"),
        (Stray(), r"Stray.corrections must return a list of Change\('weights'"),
        (Undeclared(), "needs @dataclasses.dataclass"),
        (type("Empty", (extend.Features,), {})(), "Empty.init must return a Table"),
        (Small(), "Overflowing.activate must return rows from 0 to 1"),
        (Vector, "give an instance"),
    ],
)
def test_a_broken_part_is_refused_by_its_method(part, named):
    with pytest.raises(ValueError, match=named):
        ifdd.check_extension(part)


def test_loading_imports_nothing_that_a_file_names(tmp_path):
    ifdd.Learner([2], 2, ifdd.Agent(ifdd.Initial(), discount=0.5)).save(tmp_path / "l.npz")
    arrays = dict(np.load(tmp_path / "l.npz"))
    header = json.loads(arrays["header"].tobytes())
    header["agent"]["rule"] = {"type": "this.Rule"}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(tmp_path / "l.npz", **arrays)
    with pytest.raises(ValueError, match=r"'this\.Rule'.*import or define it first"):
        ifdd.load(tmp_path / "l.npz")
    assert "this" not in sys.modules
