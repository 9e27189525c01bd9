import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Bits, Constant, assert_same, keys

import ifdd_jax as ifdd
from ifdd_jax.algorithms.paper import td
from ifdd_jax.envs import Environment, Variable
from ifdd_jax.experiments.presets import preset
from ifdd_jax.reference import PlainIFDD
from ifdd_jax.running.driver import Driver

TAPE = 600
GENERATOR = np.random.default_rng(0)
OBS = GENERATOR.integers([2, 3, 2, 2], size=(TAPE + 1, 2, 4))
REWARD = GENERATOR.normal(size=(TAPE, 2)).astype(np.float32)
ENDS = GENERATOR.random(TAPE) < 0.15


@dataclasses.dataclass(frozen=True)
class Tape(Environment):
    """Looks its steps up by the state and the action, so that plain Python can follow along."""

    horizon: int
    variables = tuple(Variable(name, size) for name, size in zip("abcd", [2, 3, 2, 2], strict=True))
    num_actions, discount = 2, 0.9

    def reset(self, key):
        return jnp.zeros(2, jnp.int32)

    def step(self, key, state, action):
        after = jnp.stack([(state[0] * 5 + action + 1) % TAPE, action])
        return after, jnp.asarray(REWARD)[state[0], action], jnp.asarray(ENDS)[after[0]]

    def observe(self, state):
        return jnp.asarray(OBS)[state[0], state[1]]


@pytest.mark.parametrize(
    ("rule", "relevance", "trace_decay", "on_device", "every"),
    [
        ("sarsa", "absolute", None, False, 1),
        ("q_learning", "plus", None, True, 1),
        ("sarsa", "plus", 0.8, True, 16),
        ("q_learning", "absolute", 0.8, False, 7),
    ],
)
def test_train_agrees_with_plain_python(rule, relevance, trace_decay, on_device, every):
    threshold = 12.0 if relevance == "absolute" else 2.0
    features = ifdd.IFDD(threshold, relevance=relevance, every=every, on_device=on_device)
    env = Tape(9 if rule == "q_learning" else 1000)  # SARSA's action at a time limit is not kept.
    agent = ifdd.Agent(
        features, rule=rule, step_size=0.3, n0=20, epsilon=0.6, trace_decay=trace_decay
    )
    actions = []  # What `train` chose is all the chance that there is on a tape.

    def note(run):
        if run.steps == 1:
            actions.append(int(abs(run.weights[0]).sum(0).argmax()))
        actions.append(int(run.arrays["model.traces.action"][0, 0, 0]))

    run = ifdd.train(
        env, agent, keys(1), steps=300, checkpoints=300, eval_episodes=0, callback=note
    )

    plain = PlainIFDD([2, 3, 2, 2], 2, threshold, 0.9, relevance == "plus", trace_decay or 0, every)
    state, age, episode = (0, 0), 0, 1
    for action, following in itertools.pairwise(actions):
        after, age = ((state[0] * 5 + action + 1) % TAPE, action), age + 1
        q, ended = plain.q(OBS[after]), ENDS[after[0]] or age == env.horizon
        value = q[following] if rule == "sarsa" and not ended else q.max()
        target = REWARD[state[0], action] + (0 if ENDS[after[0]] else 0.9 * value)
        plain.update(OBS[state], action, target, 0.3 * 21 / (20 + episode**1.1))
        if ended or (rule == "q_learning" and q[following] < q.max()):
            plain.cut_traces()
        state, age, episode = ((0, 0), 0, episode + 1) if ended else (after, age, episode)
    assert run.policy().features == plain.features and len(plain.features) > 20
    np.testing.assert_allclose(run.policy().weights, plain.weights, atol=2e-4)
    assert run.episodes.tolist() == [episode - 1]


def initial(env, steps, num_envs=1, **settings):
    agent = ifdd.Agent(ifdd.Initial(), **settings)
    return ifdd.train(env, agent, jax.random.key(0), steps=steps, num_envs=num_envs, checkpoints=1)


@pytest.mark.parametrize(("terminates", "value", "length"), [(True, 1, 1), (False, 2, 3)])
def test_termination_is_not_the_time_limit(terminates, value, length):
    run = initial(Constant(terminates), 200, step_size=0.5)
    assert run.policy().q_values([0, 0])[0] == pytest.approx(value)
    assert (run.returns[0, 0], run.lengths[0, 0]) == (length, length)
    assert run.discounted_returns[0, 0] == (1 if terminates else 1.75)


@dataclasses.dataclass(frozen=True)
class Corridor(Environment):
    """0 → 1 → 2, where it is over. Only the absent state 2 has no legal action and no features."""

    horizon: int = 5
    variables, num_actions, discount = (Variable("x", 2),), 1, 0.5

    def reset(self, key):
        return jnp.zeros(1, jnp.int32)

    def step(self, key, state, action):
        return state + 1, 1.0, state[0] == 1

    def legal_actions(self, state):
        return state < 2


def test_a_terminal_state_is_never_read():
    run = initial(Corridor(), 100, rule="q_learning", step_size=1.0)
    assert run.weights.ravel().tolist() == [1.5, 1]


def test_the_time_limit_bootstraps_from_the_state_before_the_reset():
    run = initial(Corridor(horizon=1), 100, step_size=1.0, initial_value=10)
    assert run.weights.ravel().tolist() == [1 + 0.5 * 10, 10]


@pytest.mark.parametrize(("steps", "rounds"), [(4, 1), (9, 3), (12, 3)])
def test_parallel_episodes_average_their_updates_and_meet_the_budget(steps, rounds):
    run = initial(Constant(True), steps, num_envs=4, step_size=0.5)
    assert run.episodes.tolist() == [steps] and run.checkpoints == (steps,)
    assert run.policy().q_values([0, 0])[0] == 1 - 0.5**rounds


def test_a_weight_moves_by_the_mean_of_only_those_updates_that_touch_it():
    index, change = jnp.array([[0, 1], [0, 2], [0, -1]]), jnp.array([[3.0] * 2, [6] * 2, [9] * 2])
    after = td.add_mean(jnp.ones((4, 1)), index, jnp.zeros(3, int), change, jnp.ones(3))
    assert after.ravel().tolist() == [7, 4, 7, 1]


def test_schedules_move_linearly_and_then_hold():
    run = initial(Constant(True), 4, step_size=0.5, final_step_size=0.0, decay_steps=2)
    assert run.policy().q_values([0, 0])[0] == 1 - 0.5 * 0.75


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize(("domain", "name"), [("surveillance", "best")])
def test_a_seed_has_the_same_bits_in_any_company(domain, name):
    env, agent = ifdd.envs.make(domain), preset(domain, name, steps=4000).agent
    agent = agent.replace(threshold=agent.features.threshold / 5)
    many = ifdd.train(env, agent, keys(64), steps=4000, checkpoints=1, eval_episodes=2)
    assert many.feature_counts.min() > 60
    for seeds, checkpoints in [(slice(37, 38), 7), (slice(32, 40), 3)]:
        few = ifdd.train(
            env, agent, keys(64)[seeds], steps=4000, checkpoints=checkpoints, eval_episodes=2
        )
        assert_same(few, many, seeds=seeds)
        np.testing.assert_array_equal(
            few.discounted_returns[:, -1], many.discounted_returns[seeds, -1]
        )


def train_bits(seeds=4, steps=2000, **settings):
    agent = ifdd.Agent(ifdd.IFDD(5.0), epsilon=0.5).replace(**settings)
    return ifdd.train(Bits(), agent, keys(seeds), steps=steps)


def test_neither_discovery_nor_a_hyperparameter_nor_the_evaluation_recompiles_training(compiled):
    env = Bits(horizon=8)  # No other test has it.
    ifdd.train(env, ifdd.Agent(ifdd.IFDD(np.inf)), keys(4), steps=300)
    assert "jit_collect" in compiled
    compiled.clear()
    agent = ifdd.Agent(
        ifdd.IFDD([1, 2, 3, 4]), step_size=0.3, epsilon=[0, 0.1, 0.2, 1], discount=0.7
    )
    run = ifdd.train(env, agent, keys(4), steps=900, eval_episodes=3)
    assert compiled == ["jit_evaluate"] and run.feature_counts[:, -1].min() > 6


@pytest.mark.slow
def test_zero_lambda_is_the_one_step_learner():
    np.testing.assert_array_equal(
        train_bits(trace_decay=0.0, trace_length=4).weights, train_bits().weights
    )


def test_a_diverged_seed_is_stopped_and_harms_no_other():
    with pytest.warns(ifdd.TrainingWarning, match=r"1 of 4 seeds \(1\) diverged.*step_size"):
        run = train_bits(step_size=[0.1, 50, 0.1, 0.1])
    assert run.diverged.tolist() == [False, True, False, False]
    assert np.isnan(run.returns[1]).all() and np.isfinite(run.weights).all()
    np.testing.assert_array_equal(run.weights[[0, 2, 3]], train_bits().weights[[0, 2, 3]])
    assert run.summary()["seeds"] == [3] * 10 + [0] * 10


def test_a_full_seed_keeps_learning_and_harms_no_other():
    with pytest.warns(ifdd.TrainingWarning, match=r"\(0\) filled max_features=8"):
        run = train_bits(max_features=8, threshold=[1, np.inf, np.inf, np.inf])
    assert run.full.tolist() == [True, False, False, False] and not run.diverged.any()
    assert run.feature_counts[:, -1].tolist() == [8, 6, 6, 6] and run.episodes[0] == 2000 // 7


def test_a_threshold_is_derived_and_told(caplog):
    run = train_bits(threshold=None, steps=5000)
    assert f"threshold {run.agent.features.threshold:g}, 100 times" in caplog.text
    assert 20 < run.agent.features.threshold < 200 and run.returns[:, -1].mean() > 2.5


def test_a_run_that_discovers_nothing_says_why(caplog):
    train_bits(threshold=1e9)
    assert "no feature was discovered: the highest relevance was" in caplog.text
    assert "features appear every 256 steps" in train_bits(steps=200).notes()[0]


@pytest.mark.slow
def test_an_environment_that_cannot_be_fused_learns_the_same():
    class Sorting(Bits):
        def observe(self, state):
            return state + jnp.sort(state).at[0].set(0) * 0

    run = ifdd.train(Sorting(), ifdd.Agent(ifdd.IFDD(5.0), epsilon=0.5), keys(4), steps=2000)
    np.testing.assert_allclose(run.weights, train_bits().weights, atol=1e-5)


def test_a_changed_environment_is_not_served_stale_code():
    class Mutable(Environment):
        variables, num_actions, horizon, discount = Constant.variables, 1, 1, 0.5
        reset, step, terminates = Constant.reset, Constant.step, True

    env = Mutable()
    for env.reward in (1.0, 2.0):
        assert initial(env, 5).returns[0, 0] == env.reward


def test_an_overridden_step_is_not_bypassed():
    class Paid(ifdd.envs.Pendulum):
        def step(self, key, state, action):
            return super().step(key, state, action)[0], 7.0, True

    assert initial(Paid(), 5).returns[0, 0] == 7


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"step_size": -1}, "step_size"),
        ({"step_size": "big"}, "step_size"),
        ({"epsilon": [0.1, 1.5]}, "epsilon"),
        ({"threshold": float("nan")}, "threshold"),
        ({"temperature": 0}, "temperature"),
        ({"rule": "td"}, "rule"),
        ({"every": 0}, "every"),
        ({"step_size": [0.1, 0.2, 0.3]}, r"step_size has shape \(3,\).*4 seeds"),
        ({"max_features": 3}, "max_features"),
        ({"max_candidates": 10**12}, "max_candidates"),
        ({"steps": 0}, "steps"),
        ({"steps": 10.5}, "steps"),
        ({"trace_decay": 1.1}, "trace_decay"),
        ({"trace_length": 4}, "trace_length needs trace_decay"),
        ({"final_epsilon": 0}, "needs decay_steps"),
        ({"decay_steps": 9}, "nothing to decay"),
        ({"radius": 1}, "no setting 'radius'"),
        ({"max_candidates": 2**28, "seeds": 5000}, "GB of memory.*max_candidates"),
    ],
)
def test_bad_settings_are_refused_before_anything_compiles(settings, named, monkeypatch):
    monkeypatch.setattr(Driver, "run", lambda *_: pytest.fail("training began"))
    with pytest.raises(ValueError, match=named):
        train_bits(**settings)


def test_keys_must_be_keys():
    with pytest.raises(ValueError, match=r"jax\.random\.key"):
        ifdd.train(Bits(), ifdd.Agent(), 0, steps=10)


@pytest.mark.slow
def test_64_bit_mode_leaves_the_learner_in_32_bits():
    with jax.enable_x64():
        agent = ifdd.Agent(ifdd.IFDD(5.0, on_device=True), n0=10, trace_decay=0.5)
        run = jax.eval_shape(lambda k: ifdd.train(ifdd.envs.Rescue(), agent, k, steps=500), keys(2))
    assert max(array.dtype.itemsize for array in run.arrays.values()) == 4
