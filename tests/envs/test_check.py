import jax.numpy as jnp
import pytest
from helpers import Bits, keys

import ifdd_jax as ifdd


def broken(**members):
    return type("Broken", (Bits,), members)()


OUT_OF_RANGE = broken(observe=lambda self, state: state * jnp.array([1, 2, 1]))
STUCK = broken(legal_actions=lambda self, state: jnp.full(2, state[0] == 0))
NAN_REWARD = broken(step=lambda self, key, state, action: (state, jnp.nan, False))


@pytest.mark.parametrize(
    ("env", "named"),
    [
        (Bits, "an instance"),
        (object(), "no `variables`"),
        (broken(num_actions=0), "num_actions"),
        (broken(action_names=["only"]), "action_names"),
        (broken(observe=lambda self, state: state[:2]), r"observe\(state\).*\(3,\)"),
        (broken(observe=lambda self, state: state * 0.5), "integer"),
        (broken(legal_actions=lambda self, state: jnp.ones(3, bool)), "legal_actions"),
        (broken(step=lambda self, key, state, action: (state, 0.0)), "three things"),
        (broken(step=lambda self, key, state, action: (state * 0.5, 0.0, False)), "same shape"),
        (broken(step=lambda self, key, state, action: (state, state, False)), "reward"),
        (broken(step=lambda self, k, s, a: (s, 1 if a else 0, False)), "step cannot be traced"),
        (OUT_OF_RANGE, "gave 2 for 'b'"),
        (STUCK, "allows nothing"),
        (NAN_REWARD, "reward nan"),
    ],
)
def test_check_env_names_the_fault(env, named):
    with pytest.raises(ValueError, match=named):
        ifdd.check_env(env)


@pytest.mark.parametrize(
    ("env", "named"), [(OUT_OF_RANGE, "'b'"), (STUCK, "no legal action"), (NAN_REWARD, "reward")]
)
def test_training_notices_a_broken_environment(env, named):
    with pytest.raises(ValueError, match=named):
        ifdd.train(env, ifdd.Agent(ifdd.Initial()), keys(2), steps=200)
