import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import keys

import ifdd_jax as ifdd

pytest.importorskip("pyRDDLGym_jax")

DOMAIN = """
domain tanks {
    types { tank : object; };
    pvariables {
        LOCKED(tank) : { non-fluent, bool, default = false };
        FEEDS(tank, tank) : { non-fluent, bool, default = false };
        full(tank) : { state-fluent, bool, default = false };
        total : { state-fluent, real, default = 0.0 };
        fill(tank) : { action-fluent, bool, default = false };
    };
    cpfs {
        full'(?t) = fill(?t) | exists_{?u : tank} [FEEDS(?u, ?t) ^ full(?u)];
        total' = total + 0.5;
    };
    reward = sum_{?t : tank} [full(?t)];
    action-preconditions { forall_{?t : tank} [LOCKED(?t) => ~fill(?t)]; };
}
"""
INSTANCE = """
non-fluents pipes {
    domain = tanks;
    objects { tank : {a, b, c, d, e}; };
    non-fluents { LOCKED(c); FEEDS(b, c); FEEDS(c, d); };
}
instance one { domain = tanks; non-fluents = pipes; max-nondef-actions = %s; horizon = 5;
    discount = 1.0; }
"""


def tanks(folder, concurrent):
    (folder / "d.rddl").write_text(DOMAIN)
    (folder / "i.rddl").write_text(INSTANCE % concurrent)
    return ifdd.from_rddl(folder / "d.rddl", folder / "i.rddl")


@pytest.mark.slow
@pytest.mark.parametrize(("concurrent", "best"), [(1, 9), (2, 13), ("pos-inf", 19)])
def test_files_open_and_rules_keep_to_the_limit_and_the_preconditions(tmp_path, concurrent, best):
    env = tanks(tmp_path, concurrent)
    rule = ifdd.solve(env, keys(1), steps=3000, objects=True, eval_episodes=0).policy()
    assert rule.evaluate(env, episodes=2).returns.tolist() == [best, best]


def test_a_step_is_that_of_pyrddlgym():
    import pyRDDLGym

    env = ifdd.from_rddl("Elevators_MDP_ippc2011", 1)
    theirs, state = pyRDDLGym.make("Elevators_MDP_ippc2011", "1"), env.reset(jax.random.key(0))
    seen, step = theirs.reset(seed=0)[0], jax.jit(env.step)
    cars = [d for d, variable in enumerate(env.variables) if variable.name.startswith("elevator")]
    for action in np.random.default_rng(0).integers(env.num_actions, size=30):
        ours = env.observe(state)
        assert [ours[d] for d in cars] == [seen[env.variables[d].name] for d in cars] != []
        state = step(jax.random.key(1), state, jnp.int32(action))[0]
        seen = theirs.step({env.action_names[action]: True} if action else {})[0]


@pytest.mark.parametrize(
    ("domain", "instance", "cause"),
    [
        ("Wildfire", 1, "such as Wildfire_"),
        ("Wildfire_MDP_ippc2014", 11, "no instance 11"),
        ("Wildfire_POMDP_ippc2014", 1, "partially observed"),
    ],
)
def test_what_cannot_be_opened_is_refused(domain, instance, cause):
    with pytest.raises(ValueError, match=cause):
        ifdd.from_rddl(domain, instance)


@pytest.mark.slow
def test_objects_with_amounts_of_their_own_ranges_are_learned_without_shared_rules():
    env = ifdd.from_rddl("Reservoir_ippc2023", 1)
    run = ifdd.solve(env, keys(1), steps=2000, model=False, eval_episodes=0)
    reasons = dict(zip(run.decisions["choice"], run.decisions["evidence"], strict=True))
    assert reasons["shared rules"] == "its action has amounts"


@pytest.mark.slow
def test_a_saved_run_is_checked_on_its_instance(ifdd_command, tmp_path):
    solve = "solve rddl:SysAdmin_MDP_ippc2011:1 --steps 500 --seeds 1 --no-model --out"
    assert ifdd_command(solve, tmp_path)[0] == 0
    status, out, _ = ifdd_command("explain --check", tmp_path)
    assert status == 0 and "random" in out
