"""Models of steps whose true rules are known."""

import functools

import jax
import numpy as np
import pytest
from exact import ladder
from helpers import keys

import ifdd_jax as ifdd
from ifdd_jax.algorithms.fit.model_based import LogPlanner
from ifdd_jax.experience.logs.reading import read
from ifdd_jax.experience.logs.roles import Reading
from ifdd_jax.model import learning, rules, trees
from ifdd_jax.model.environment import Model


def model_of(columns):
    log = read(columns, Reading(), False)
    planner = LogPlanner(log, 0.9)
    return Model(planner.problem, *planner.learn_model(log))


def played(reset, step, rows, length=40, hidden=()):
    """A log of random actions. `step(random, action, **state)` gives the state, reward and end."""
    random, found, state = np.random.default_rng(0), [], None
    for _ in range(rows):
        state, time = (reset(random), 0) if state is None else (state, time + 1)  # noqa: F821
        after, reward, end = step(random, action := random.integers(2), **state)
        cut = time == length - 1 and not end
        row = {"action": action, "reward": reward, "terminated": end, "truncated": cut}
        found.append(row | state | {f"next_{name}": x for name, x in after.items()})
        state = None if end or cut else after
    return {k: [x[k] for x in found] for k in found[0] if k.removeprefix("next_") not in hidden}


def mean(model, state, action):
    outlook = model.what_if(state, action)
    return dict(zip(outlook["of"], outlook["mean"], strict=True))


@pytest.mark.slow
def test_inventory_gets_its_true_causes_in_the_users_names():
    model = model_of(ifdd.record(ifdd.envs.make("inventory"), None, keys(1), steps=10_000))
    names = [variable.name for variable in model.variables]
    for item in range(4):
        assert {*model.causes[names[item]]} == {names[item], names[4 + item], names[8]}
        assert "action" in model.causes[names[4 + item]]
    assert model.causes[names[8]] == [names[8]] and not model.doubt
    assert f"{names[2]} falls by 1" in repr(model) and "<table" in model._repr_html_()
    labels = ifdd.plot.dependencies(model).axes[0].get_yticklabels()
    assert [x.get_text() for x in labels] == [*names, "the end", "the reward"]


def test_a_delivery_adds_its_size_also_where_that_was_never_seen():
    def step(random, action, stock, coming):
        size = random.integers(8 if stock < 15 else 3)
        return {"stock": max(0, stock + coming - random.integers(3, 5)), "coming": size}, 0.0, False

    model = model_of(played(lambda random: {"stock": random.integers(25), "coming": 0}, step, 2000))
    assert mean(model, {"stock": 21, "coming": 6}, 0)["stock"] == pytest.approx(23.5, abs=0.2)


def test_a_delivery_is_told_in_full_although_the_shelf_often_overflows():
    def step(random, action, stock, coming):
        after = min(12, max(0, stock - random.integers(5)) + 3 * coming)
        return {"stock": after, "coming": random.choice(4, p=[0.4, 0.3, 0.2, 0.1])}, 0.0, False

    model = model_of(played(lambda random: {"stock": 6, "coming": 0}, step, 2000))
    assert "+3 · coming" in model.to_text()


def test_a_rule_for_values_below_0_does_not_hold_at_0():
    def step(random, action, stock):
        change = random.integers(-3, 4)
        return {"stock": np.clip(stock + change, 0, 30)}, float(stock and change < 0), False

    model = model_of(played(lambda _: {"stock": 15}, step, 3000, length=5))
    assert mean(model, {"stock": 15}, 0)["the reward"] == pytest.approx(3 / 7, abs=0.04)


def test_many_weak_causes_add_up():
    names = [f"x{i}" for i in range(9)]

    def step(random, action, **state):
        odds = np.exp(0.6 * (sum(state[x] for x in names[1:7]) - 3))
        chances = [odds / (1 + odds), *[0.5] * 8]
        return dict(zip(names, 1 * (random.random(9) < chances), strict=True)), action, False

    model = model_of(played(lambda _: dict.fromkeys(names, 0), step, 4000))
    assert model.causes["x0"] == names[1:7] and len(model.rules) < 30
    assert mean(model, dict.fromkeys(names, 1), 0)["x0"] == pytest.approx(0.86, abs=0.05)


def test_causes_that_tell_nothing_alone_are_found_together():
    model = model_of(ifdd.record(ladder(), None, keys(1), steps=400))
    assert model.causes["rung"] == ["rung", "wind", "rope", "action"] and not model.causes["wind"]


def cart(random, action, x, v):
    after = {"x": x + 0.2 * v, "v": v + 0.3 * action - 0.15 - 0.1 * x * x * x}
    return after, -x * x, after["x"] + after["v"] > 1.5


def anywhere(random):
    return dict(zip("xv", random.uniform(-1, 0.7, 2), strict=True))


def test_continuous_changes_and_rewards_are_sums_of_products():
    model = model_of(played(anywhere, cart, 2000))
    found = mean(model, {"x": -1.0, "v": 0.5}, 1)
    assert [found[x] for x in ("x", "v", "the reward")] == pytest.approx([-0.9, 0.75, -1], abs=0.02)
    assert model.causes["x"] == ["v"] and min(model.accuracy["share"]) > 0.95
    assert found["the end"] < 0.02 and mean(model, {"x": 0.7, "v": 0.9}, 1)["the end"] > 0.9


def test_hidden_state_shows_in_the_steps_that_were_held_out():
    model = model_of(played(anywhere, cart, 2000, hidden="v"))
    assert "hide a part of the state" in model.doubt and "This model is poor" in repr(model)


def test_a_reward_that_is_foreseen_worse_than_by_a_constant_is_a_doubt():
    def levels(random):
        return dict(zip("abc", np.minimum(random.geometric(0.35, 3) - 1, 11), strict=True))

    def jackpot(random, action, a, b, c):
        return levels(random), 4.0 ** (a, b)[action] * ((a, b)[action] == c), False

    models = [model_of(played(levels, jackpot, rows)) for rows in (600, 1200, 2400)]
    poor = [model for model in models if model.accuracy["share"][-1] < -0.15]
    assert poor and all("the reward worse than a constant" in model.doubt for model in poor)


def test_a_rare_end_that_is_not_foreseen_to_the_step_is_no_doubt_of_the_reward():
    def step(random, action, x, v):
        after, _, _ = cart(random, action, x, v)
        ends = after["x"] ** 2 + 3 * after["v"] ** 2 + 0.4 * random.normal() > 4
        return after, float(ends), ends

    models = [model_of(played(anywhere, step, rows, length=10)) for rows in range(500, 1500, 100)]
    assert min(model.accuracy["share"][-1] for model in models) < -0.15
    assert not any("worse than a constant" in model.doubt for model in models)


@pytest.mark.filterwarnings("ignore::ifdd_jax.UnseenWarning")
def test_an_end_that_was_seen_once_is_placed():
    def walk(random, action, x):
        after = 0.9 * x + 0.4 * random.normal()
        return {"x": after}, -0.1 * action, after > 2.5

    model = model_of(log := played(lambda _: {"x": 0.0}, walk, 2000))
    assert sum(log["terminated"]) == 1
    assert mean(model, {"x": 2.5}, 0)["the end"] > 0.05 > mean(model, {"x": 0.0}, 0)["the end"]


def shuffling(size):
    """Each cell of a grid leads to one that no short rule tells."""
    goes_to = np.random.default_rng(1).integers(size, size=(size, size, 2, 2))

    def step(random, action, x, y):
        return dict(zip("xy", goes_to[x, y, action], strict=True)), float(x == action), False

    return goes_to, lambda random: dict(zip("xy", random.integers(size, size=2), strict=True)), step


def test_where_repeated_steps_always_agree_each_is_told_exactly():
    goes_to, *problem = shuffling(8)
    model = model_of(log := played(*problem, 400, length=2))
    for x, y, action in {*zip(log["x"], log["y"], log["action"], strict=True)}:
        found = mean(model, {"x": x, "y": y}, action)
        assert [found["x"], found["y"]] == goes_to[x, y, action].tolist()


def on_a_ring(hazards):
    """Steps around 40 places. Each has its chance of a fall back to 0, for each action."""

    def step(random, action, x):
        falls = random.random() < hazards[x, action]
        return {"x": 0 if falls else (x + random.integers(1, 4)) % 40}, float(action), False

    return played(lambda random: {"x": random.integers(40)}, step, 1200, length=3)


def test_hazards_that_are_each_too_small_for_a_rule_are_not_averaged_away(monkeypatch):
    hazards = 0.35 * (np.random.default_rng(1).random((40, 2)) < 0.3)
    log, places = on_a_ring(hazards), np.argwhere(hazards[10:36]) + np.array([10, 0])

    def least_foreseen():
        model = model_of(log)
        return min(1 - mean(model, {"x": x}, a)["x"] / (x + 2) for x, a in places.tolist())

    assert least_foreseen() > 0.15
    monkeypatch.setattr(trees, "POOLED_Z", np.inf)
    assert least_foreseen() < 0.05


def test_a_small_world_whose_places_are_alike_keeps_few_rules():
    assert len(model_of(on_a_ring(np.zeros((40, 2)))).rules) < 12


def test_a_rare_state_is_not_thinned_out_of_many_steps(monkeypatch):
    def step(random, action, x):
        is_rare = not x and random.random() < 0.005
        return {"x": 3 if is_rare else [0, 0, 1, 2][x]}, float(action), False

    monkeypatch.setattr(learning, "TREE_WORK", 0)
    monkeypatch.setattr(learning, "FEWEST_ROWS", 100)
    model = model_of(played(lambda _: {"x": 0}, step, 4000))
    assert [mean(model, {"x": x}, 0)["x"] for x in (3, 2)] == [2, 1]


def test_a_reward_for_matching_a_cue_is_found_although_neither_pays_alone():
    rows = np.resize([(cue, action) for cue in range(2) for action in range(2)], (1000, 2))
    (cue, action), ends = np.random.default_rng(0).permutation(rows).T, np.ones(1000, bool)
    log = {"cue": cue, "next_cue": cue, "action": action, "reward": 1.0 * (cue == action)}
    model = model_of(log | {"terminated": ~ends, "truncated": ends})
    assert [mean(model, {"cue": 1}, x)["the reward"] for x in (0, 1)] == pytest.approx(
        [0, 1], abs=1e-4
    )


def test_states_that_never_occur_are_a_doubt(monkeypatch):
    def one(random):
        return dict.fromkeys("abcd", random.integers(2))

    log = played(one, lambda random, action, **_: (one(random), float(action), False), 1500)
    assert not model_of(log).doubt
    monkeypatch.setattr(trees, "MOST_DEPTH", 0)  # Each flag is now drawn by itself.
    assert "never reach" in model_of(log).doubt


def test_what_if_takes_one_observation():
    model = model_of(played(anywhere, cart, 100))
    with pytest.raises(ValueError, match="one observation, not a batch"):
        model.what_if({"x": [0.1, 0.2], "v": [0.0, 0.0]}, 0)
    with pytest.raises(ValueError, match="draws a run's `model`"):
        ifdd.plot.dependencies(None)


def test_the_accelerators_form_of_a_step_draws_the_same_and_never_waits(monkeypatch, on_cpu):
    def step(random, action, x, n):
        after = {"x": 0.9 * x + action * n / 10 + random.normal() / 50, "n": random.integers(6)}
        return after, x * n * action, False

    model = model_of(played(lambda random: {"x": random.normal(), "n": 0}, step, 2000))
    chances = np.random.default_rng(0).uniform(0.01, 0.99, (50, 4)).astype("f4")

    def steps():
        one = functools.partial(rules.step, model._inputs, model._rules)
        traced = jax.jit(jax.vmap(one)).trace(*given)
        return traced.lower().compile()(*given), "while" in str(traced.jaxpr)

    given = model._rules.states[100:150], np.arange(50, dtype="i4") % 2, chances
    usual, waits = steps()
    monkeypatch.setenv("IFDD_JAX_LOOPS", "fixed")
    fixed, still_waits = steps()
    assert waits and not still_waits and usual[1].std() > 0.5
    for ours, theirs in zip(fixed, usual, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
