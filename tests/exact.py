"""Small problems as tables, in which the value of any policy is computed exactly."""

import jax.numpy as jnp
import numpy as np
import pandas

import ifdd_jax as ifdd
from ifdd_jax.envs.chance import uniforms


class Tabled(ifdd.envs.Environment):
    """`rule(state, action)` gives a reward and a list of equally likely next states.

    None stands for the end. Rewards get uniform noise of ± `spread`.
    """

    def __init__(self, sizes, actions, rule, starts, discount=0.9, horizon=50, spread=0.0):
        self.variables = tuple(ifdd.Variable(name, size) for name, size in sizes.items())
        self.num_actions, self.discount, self.horizon = actions, discount, horizon
        self.states, self.spread = np.array(list(np.ndindex(*sizes.values())), np.int32), spread
        number = {tuple(state): i for i, state in enumerate(self.states.tolist())} | {None: -1}
        outcomes = [[rule(state, a) for a in range(actions)] for state in list(number)[:-1]]
        ways = np.lcm.reduce([len(after) for row in outcomes for _, after in row])
        self._reward = np.array([[r for r, _ in row] for row in outcomes], np.float32)
        self._after = np.array(
            [[np.resize([number[s] for s in after], ways) for _, after in row] for row in outcomes],
            np.int32,
        )
        self._starts = np.array([number[state] for state in starts], np.int32)

    def reset(self, key):
        return jnp.array(self._starts)[(uniforms(key, 1)[0] * len(self._starts)).astype(jnp.int32)]

    def step(self, key, state, action):
        way, noise = uniforms(key, 2)
        way = (way * self._after.shape[2]).astype(jnp.int32)
        after = jnp.array(self._after)[state, action, way]
        reward = jnp.array(self._reward)[state, action] + self.spread * (2 * noise - 1)
        return jnp.maximum(after, 0), reward, after < 0

    def observe(self, state):
        return jnp.array(self.states)[state]

    def value(self, policy=None):
        """Of a `Policy`, of chances `[state, action]`, or the optimum."""
        if isinstance(policy, ifdd.Rule):
            policy = np.eye(self.num_actions)[policy.predict(self.states)]
        if isinstance(policy, ifdd.Policy):
            frame = pandas.DataFrame(self.states, columns=[v.name for v in self.variables])
            policy = np.eye(self.num_actions)[policy.predict(frame)]
        values = np.zeros(len(self.states))
        for _ in range(self.horizon):
            q = self._reward + self.discount * np.append(values, 0)[self._after].mean(2)
            values = q.max(1) if policy is None else (q * policy).sum(1)
        return values[self._starts].mean()

    def chances(self, rule, epsilon=0.0):
        chosen = np.eye(self.num_actions)[[rule(state) for state in self.states]]
        return (1 - epsilon) * chosen + epsilon / self.num_actions

    def share(self, policy):
        """0 for a random policy, and 1 for the best."""
        floor = self.value(self.chances(lambda _: 0, 1.0))
        return (self.value(policy) - floor) / (self.value() - floor)


def ladder(spread=0.5, horizon=30):
    """Resting pays a little. The top pays more, and which hand climbs depends on two variables."""

    def rule(state, action):
        rung, wind, rope = state
        climbs = action == 1 + (wind ^ rope)
        if climbs and rung == 3:
            return 10.0, [None]
        return 0.2 * (action == 0), [(rung + climbs, *rest) for rest in np.ndindex(2, 2)]

    starts = [(0, *rest) for rest in np.ndindex(2, 2)]
    return Tabled({"rung": 4, "wind": 2, "rope": 2}, 3, rule, starts, 0.9, horizon, spread)


def climb(state):
    """The best policy of `ladder`."""
    return 1 + (int(state[1]) ^ int(state[2]))


def lock(length):
    """One of two keys leads on and the other back to the start. Only the last door pays."""
    code = np.random.default_rng(0).integers(2, size=length)

    def rule(state, action):
        if action != code[state[0]]:
            return 0.0, [(0,)]
        return (1.0, [None]) if state[0] == length - 1 else (0.0, [(state[0] + 1,)])

    return Tabled({"door": length}, 2, rule, [(0,)], discount=0.95, horizon=4 * length)


def tunnel(length):
    """The first choice pays only at the end of a dark tunnel. The other pays less, and at once."""

    def rule(state, action):
        place, key = state
        if place == 0:
            return 0.3 * (1 - action), [(1, 0) if action == 0 else (1, 1)]
        return (float(key), [None]) if place == length - 1 else (0.0, [(place + 1, key)])

    class Dark(Tabled):
        def observe(self, state):
            return super().observe(state) * jnp.array([1, 0])

    return Dark({"place": length, "key": 2}, 2, rule, [(0, 0)], discount=0.99, horizon=length)
