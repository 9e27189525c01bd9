import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SHELF_BEST, SHELF_STATES, Bits, keys, reference

import ifdd_jax as ifdd

ENV, KEY = Bits(), jax.random.key(0)


def of_bits(**features):
    agent = ifdd.Agent(ifdd.IFDD(3.0, **features), step_size=0.3, epsilon=0.5, discount=0.0)
    return ifdd.functional(ENV.variables, 2, agent)


def steps_of(learner):
    def step(state, key):
        one, two, three = jax.random.split(key, 3)
        action = learner.act(state, two, obs := ENV.reset(one))
        after, reward, _ = ENV.step(three, obs, action)
        return learner.update(state, obs, action, reward, after, 0, True)

    return lambda state, key: jax.lax.scan(step, state, jax.random.split(key, 200))


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    "name",
    ["blocksworld_plus"]
    + [pytest.param(x, marks=pytest.mark.slow) for x in ("pendulum_plus", "surveillance_absolute")],
)
def test_the_recorded_learners_are_reproduced(name, on_device):
    data, relevance = reference(f"replay_{name}"), name.split("_")[1]
    features = ifdd.IFDD(
        data["threshold"], relevance=relevance, on_device=on_device, max_features=512
    )
    settings = {name: data[name] for name in ("step_size", "discount")}
    agent = ifdd.Agent(features, normalize=False, **settings)
    learner = ifdd.functional(data["sizes"], data["num_actions"], agent)
    state, first, errors = learner.init(KEY), np.cumsum([0, *data["sizes"][:-1]]), []
    state, update = jax.tree.map(lambda x: x[None], state), jax.jit(jax.vmap(learner.update))
    for now, action, reward, then, next_action, ended, over in data["stream"]:
        given = now - first, action, float(reward), then - first, next_action, ended, over > ended
        state, error = update(state, *(np.array([x]) for x in given))
        state, errors = learner.discover(state), [*errors, error[0]]
    policy = learner.policy(state, 0)
    np.testing.assert_allclose(errors, data["td_error"], rtol=1e-4, atol=1e-4)
    assert policy.features == [tuple(feature) for feature in data["features"]]
    np.testing.assert_allclose(policy.weights, data["weights"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("on_device", [False, True])
def test_they_agree_with_plain_python(on_device):
    features = ifdd.IFDD(2.0, relevance="plus", on_device=on_device)
    every = 1 if on_device else 4  # The host's features appear when it is asked.
    agent = ifdd.Agent(features, step_size=0.3, discount=0.9, trace_decay=0.8)
    learner, generator = ifdd.functional([2, 3, 2], 2, agent), np.random.default_rng(0)
    plain = ifdd.reference.PlainIFDD([2, 3, 2], 2, 2.0, 0.9, True, 0.8, every)
    obs, actions = generator.integers([2, 3, 2], size=(201, 3)), generator.integers(2, size=201)
    state, update = learner.init(KEY), jax.jit(learner.update)
    for t in range(200):
        reward, ends = 3.0 * (obs[t].sum() % 2) - actions[t], t % 7 == 6
        state, error = update(state, obs[t], actions[t], reward, obs[t + 1], actions[t + 1], ends)
        state = learner.discover(state) if t % 4 == 3 else state
        target = reward + 0.9 * plain.q(obs[t + 1])[actions[t + 1]] * (not ends)
        assert error == pytest.approx(plain.update(obs[t], actions[t], target, 0.3), abs=1e-4)
        if ends:
            plain.cut_traces()
    assert learner.policy(state).features == plain.features and len(plain.features) > 12


@pytest.mark.slow
@pytest.mark.parametrize("on_device", [False, True])
def test_a_scan_over_traced_thresholds_learns_parity_only_with_discovery(on_device):
    learner = of_bits(on_device=on_device)
    state = jax.vmap(lambda k, x: learner.init(k, threshold=x))(keys(2), jnp.array([3.0, 1e9]))
    scan = jax.jit(jax.vmap(steps_of(learner)))
    for turn in range(12):
        state, errors = scan(state, keys(2, turn))
        state = learner.discover(state)
    assert abs(errors[0]).mean() < 0.01 < 0.3 < abs(errors[1]).mean()
    assert state.feature_count[1] == 6 and learner.policy(state, 0).predict([1, 1, 1]) == 1


def test_discover_refuses_lost_records_and_says_when_candidates_start_anew():
    learner = of_bits()
    scan = jax.jit(steps_of(learner))
    first = scan(learner.discover(scan(learner.init(KEY), KEY)[0]), KEY)[0]
    state = learner.discover(first)
    with pytest.warns(ifdd.TrainingWarning, match="start anew"):
        assert learner.discover(first).feature_count >= first.feature_count > 6
    for _ in range(6):
        state = scan(state, KEY)[0]
    with pytest.raises(ValueError, match="every=1200"):
        learner.discover(state)


@pytest.mark.parametrize(
    ("obs", "action", "reward", "cause"),
    [([0, 2, 0], 0, 1.0, "'b'"), ([0, 1, 0], 0, np.nan, "NaN"), ([0, 1, 0], 2, 1.0, "legal")],
)
def test_an_invalid_transition_stops_the_learner(obs, action, reward, cause):
    learner = of_bits()
    state, error = learner.update(learner.init(KEY), obs, action, reward, [0, 0, 0], 0, False)
    assert np.isnan(error) and state.diverged and not state.weights.any()
    with pytest.raises(ValueError, match=cause):
        learner.policy(state)


def test_features_serve_a_scikit_learn_pipeline_and_batches_agree_with_single_states(solved):
    from sklearn import linear_model, model_selection, pipeline

    policy = solved.policy()
    matrix, names = policy.transform(SHELF_STATES), policy.get_feature_names_out()
    np.testing.assert_allclose(matrix @ policy.weights, policy.q_values(SHELF_STATES), atol=1e-4)
    assert policy.active(SHELF_STATES)[7] == policy.active(SHELF_STATES[7]) == [*matrix[7].indices]
    assert names.tolist() == [policy.name(k) for k in range(matrix.shape[1])]
    model = pipeline.make_pipeline(policy, linear_model.LogisticRegression(C=100))
    folds = model_selection.StratifiedKFold(4, shuffle=True, random_state=0)
    assert model_selection.cross_val_score(model, SHELF_STATES, SHELF_BEST, cv=folds).min() == 1
    assert (model.fit(SHELF_STATES, SHELF_BEST).predict(SHELF_STATES) == SHELF_BEST).all()
    assert model[:-1].get_feature_names_out().tolist() == names.tolist()
    with pytest.raises(ValueError, match="season"):
        policy.q_values(SHELF_STATES + 5)


def errors_of(learner, step_size, seeds):
    def run(key):
        return steps_of(learner)(learner.init(key, step_size=step_size), key)[1]

    return jax.vmap(run)(keys(seeds))


@pytest.mark.parametrize("seeds", [3, 20_000])
def test_a_small_batch_takes_kernels_and_a_large_one_compiles_without(seeds, on_cpu):
    program = jax.jit(lambda: errors_of(of_bits(max_features=8), 0.3, seeds)).lower()
    assert program.compile() and ("xla_cpu_small_call" in program.as_text()) == (seeds == 3)


@pytest.mark.slow
def test_the_errors_can_be_differentiated_by_a_hyperparameter():
    def loss(step_size):
        return (errors_of(of_bits(), step_size, 2)[:, :4] ** 2).sum()

    slope = float(loss(0.11) - loss(0.09)) / 0.02
    assert float(jax.grad(loss)(0.1)) == pytest.approx(slope, rel=0.01) and abs(slope) > 0.1
