"""Actions in parts at every door."""

import json
import runpy

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import assert_same, keys

import ifdd_jax as ifdd

TRUCK = ifdd.envs.make("depot", num_products=4, truck=3, horizon=20)
STATES = np.random.default_rng(0).integers(0, [16] * 4 + [2], (60, 5))


def room(chosen):
    return (
        np.maximum(chosen, 0).sum(-1)[..., None, None] + np.arange(4) + np.zeros((4, 1), int) <= 3
    )


def solve(env, **options):
    usual = {"steps": 8000, "checkpoints": 2, "eval_episodes": 2, "model": False, "objects": False}
    return ifdd.solve(env, keys(1), **usual | options)


@pytest.fixture(scope="module")
def run():
    return solve(TRUCK)


@pytest.mark.slow
def test_every_door_keeps_to_a_shared_budget_and_agrees(run, tmp_path):
    run.save(tmp_path / "run.npz")
    policy = ifdd.load(tmp_path / "run.npz").policy()
    trees = policy.simplify(TRUCK, leaves=3, episodes=4)
    assert trees.leaves <= 12 and "order3:" in str(trees) and ifdd.plot.decision_tree(trees).axes
    for each in policy, trees:
        each.save(tmp_path / "policy.npz")
        each.export(tmp_path / "policy.py")
        chosen, theirs = each.predict(STATES, room), runpy.run_path(str(tmp_path / "policy.py"))
        assert chosen.sum(1).max() == 3 < each.predict(STATES).sum(1).max()
        assert [theirs["predict"](x, room) for x in STATES.tolist()] == chosen.tolist()
        np.testing.assert_array_equal(
            ifdd.load(tmp_path / "policy.npz").predict(STATES, room), chosen
        )
    np.testing.assert_array_equal(jax.jit(jax.vmap(policy.predict))(STATES), policy.predict(STATES))
    log = ifdd.record(TRUCK, policy, steps=300, epsilon=0.5)
    assert log.filter(like="action.").sum(axis=1).max() == 3 and "legal_order1=3" in log


def test_it_can_be_read_and_checked(run):
    policy = run.policy()
    assert (
        set(policy.why(STATES[0])["part"])
        == set(policy.parts)
        >= set(policy.rank_variables(TRUCK)["part"])
    )
    assert "4 parts" in str(policy) and len(policy.rank_features(TRUCK, top=2)) == 8
    assert policy.act(STATES[0]) == policy.q_values(STATES[0]).argmax()
    leads = run.check(TRUCK, baselines={"none": lambda obs: [0] * 4}).returns[
        "this policy leads by"
    ]
    assert leads[2].mean > leads[2].margin
    with pytest.raises(ValueError, match=r"chose 9 for 'order1'.*not legal"):
        policy.check(TRUCK, baselines=lambda obs: [3] * 4)


def test_a_resumed_run_has_the_same_bits(run, tmp_path):
    solve(TRUCK, save=tmp_path / "run.npz", callback=lambda run: True)
    assert_same(solve(TRUCK, save=tmp_path / "run.npz", resume=True), run)


@pytest.mark.parametrize("name", ["surveillance", "rescue"])
def test_a_domain_in_parts_is_the_flat_one(name):
    flat, parts = ifdd.envs.make(name), ifdd.envs.make(name, parts=True)
    state, sizes = flat.reset(keys(1)[0]), [part.size for part in parts.actions]
    for key in keys(8):
        masks, legal = parts.legal_actions(state), np.asarray(flat.legal_actions(state))
        levels = np.stack(np.unravel_index(np.arange(len(legal)), sizes, order="F"), 1)
        assert [
            all(m[x] for m, x in zip(masks, row, strict=True)) for row in levels
        ] == legal.tolist()
        action = np.flatnonzero(legal)[-1]
        after = flat.step(key, state, action)
        jax.tree.map(np.testing.assert_array_equal, parts.step(key, state, levels[action]), after)
        state = after[0]


@pytest.mark.slow
def test_few_combinations_are_one_choice_and_still_get_a_tree_for_each_part(tmp_path):
    env = ifdd.envs.make("depot", num_products=2, truck=3, horizon=20)
    assert ifdd.train(env, ifdd.Agent(ifdd.IFDD(50.0)), keys(1), steps=200).weights.shape[2] == 16
    (policy := solve(env).policy()).export(tmp_path / "policy.py")
    states, two = STATES[:, 2:], lambda chosen: room(chosen)[..., :2, :]
    chosen, theirs = policy.predict(states, two), runpy.run_path(str(tmp_path / "policy.py"))
    assert (
        chosen.sum(1).max() <= 3 and [theirs["predict"](x, two) for x in states] == chosen.tolist()
    )
    assert list(policy.simplify(env, leaves=2, episodes=4).parts) == ["order0", "order1"]
    fitted = ifdd.fit(ifdd.record(env, steps=2000), 0.9, model=False).policy()
    assert fitted.evaluate(env).returns.mean() > -50


class Desk(gymnasium.Env):
    """It pays for the largest action, and refuses one that is not of its space."""

    observation_space = spaces.Discrete(2)

    def __init__(self, actions, most=None):
        self.action_space, self.most = actions, most

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        total = sum(np.sum(x) for x in jax.tree.leaves(action))
        assert self.action_space.contains(action) and total <= (self.most or np.inf)
        return 1, float(total), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "best"),
    [
        (spaces.MultiDiscrete([4] * 8, start=[1] * 8), [4] * 8),
        (spaces.MultiBinary([2, 7]), [[1] * 7] * 2),
        (spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]), [1, [1, 1]]),
        (spaces.Dict(gear=spaces.Discrete(3), gas=spaces.Box(0, 2, (1,))), {"gas": [2], "gear": 2}),
        (spaces.Box(-1, 3, (1,)), [3]),
    ],
    ids=lambda x: type(x).__name__,
)
def test_the_spaces_of_gymnasium(space, best, tmp_path):
    solve(ifdd.from_gymnasium(lambda: Desk(space)), steps=4000).policy().save(tmp_path / "p.npz")
    (policy := ifdd.load(tmp_path / "p.npz")).export(tmp_path / "policy.py")
    assert space.contains(policy.predict(0))
    for chosen in policy.predict(0), runpy.run_path(str(tmp_path / "policy.py"))["predict"](0):
        plain = json.loads(json.dumps(chosen, default=np.ndarray.tolist))
        assert jax.tree.map(round, plain) == best


@pytest.mark.slow
def test_a_python_mask_may_depend_on_earlier_parts():
    def mask(env, chosen):
        return room(chosen)

    env = ifdd.from_gymnasium(lambda: Desk(spaces.MultiDiscrete([4] * 4), 3), mask=mask)
    assert solve(env, steps=1000).returns[0, -1] == 3


@pytest.mark.slow
def test_the_commands_take_parts(ifdd_command, tmp_path):
    flags = "--option num_products=4 --option horizon=20 --steps 8000 --seeds 1 --no-model"
    assert (
        ifdd_command("solve depot --no-objects --eval-episodes 2", flags, "--out", tmp_path)[0] == 0
    )
    status, out, _ = ifdd_command("explain", tmp_path, "--state stock0=0")
    assert status == 0 and "order3" in out.partition("In the state")[2]
    assert ifdd_command("explain", tmp_path, "--leaves 2 --html", tmp_path / "page.html")[0] == 0
    ifdd.plot.animate(TRUCK, ifdd.load(tmp_path).policy(), tmp_path / "depot.gif", steps=2)


def broken(masks):
    class Broken(ifdd.envs.Depot):
        def legal_actions(self, state):
            return masks(state)

    return Broken(num_products=4)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (
            lambda: broken(lambda s: [None, jnp.ones(3, bool), None, None]),
            "'order1' must have 4 flags",
        ),
        (lambda: broken(lambda s: jnp.ones((3, 4), bool)), "a mask for each of the 4 parts"),
        (
            lambda: broken(lambda s: [None, None, jnp.zeros(4, bool), None]),
            "'order2'.*no legal choice",
        ),
        (
            lambda: ifdd.from_gymnasium(Desk(spaces.Box(0, np.inf, (2,)))),
            r"'action\[0\]' must have finite",
        ),
        (lambda: ifdd.from_gymnasium(Desk(spaces.MultiBinary(4097))), "parts of an action.*4,096"),
    ],
    ids=range(5),
)
def test_bad_parts_are_refused_by_name(make, named):
    with pytest.raises(ValueError, match=named):
        ifdd.check_env(make())


@pytest.mark.slow
def test_solve_names_a_part_without_a_choice_and_train_points_to_solve():
    with pytest.raises(ValueError, match=r"'order2'.*no legal choice"):
        solve(broken(lambda state: [None, None, jnp.full(4, state[0] > 2), None]))
    with pytest.raises(ValueError, match=r"1,048,576 actions.*solve"):
        ifdd.train(ifdd.envs.make("depot"), ifdd.Agent(), keys(1), steps=10)


@pytest.mark.slow
def test_the_form_for_accelerators_learns_too(monkeypatch):
    monkeypatch.setenv("IFDD_JAX_LOOPS", "fixed")
    run = ifdd.solve(TRUCK, keys(2), steps=8000, checkpoints=1, model=False)
    assert (
        run.returns.min() > ifdd.estimate(TRUCK, lambda obs: [0] * 4, episodes=20)[0]["return"].mean
    )
