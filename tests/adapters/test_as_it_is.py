"""A simulator is neither cut short, nor stripped of what it shows, nor wrongly refused."""

import gymnasium
import pytest
from gymnasium import spaces

import ifdd_jax as ifdd


class Lasting(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, ends):
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.switches, self.last = 0, 0, None
        return 0, {}

    def step(self, action):
        self.t, self.switches = self.t + 1, self.switches + (action != self.last)
        self.last = action
        return 0, 1.0, bool(self.ends(self)), False, {}


@pytest.mark.parametrize(
    ("ends", "horizon"),
    [
        (lambda env: env.t == 1460, 1460),
        (lambda env: env.t == 8760, 8760),
        (lambda env: env.t == 1460 or env.switches == 5, 1460),
        (lambda env: env.t > 900 and env.np_random.random() < 0.002, 20_000),
        (lambda env: env.t == 30, 1000),
        (lambda env: env.switches == 2000, 1000),
        (lambda env: [False][env.t // 1200], 1000),
    ],
    ids=["fixed", "long", "or fails", "varies", "short", "can be stuck", "data runs out"],
)
def test_an_undeclared_end_is_found(ends, horizon):
    assert ifdd.from_gymnasium(lambda: Lasting(ends)).horizon == horizon


def test_a_whole_episode_is_played_and_a_cut_is_told(caplog):
    log = ifdd.record(ifdd.from_gymnasium(lambda: Lasting(lambda env: env.t == 1460)), steps=1460)
    assert list(log.index[log.terminated]) == [1459] and "cut" not in caplog.text
    ifdd.from_gymnasium(lambda: Lasting(lambda env: False))
    assert "episodes are cut at 1,000 steps" in caplog.text


def with_entry(space, values):
    class Env(Lasting):
        observation_space = spaces.Dict(shift=spaces.Discrete(2), extra=space)

        def reset(self, **options):
            return {"shift": super().reset(**options)[0], "extra": values(0)}, {}

        def step(self, action):
            shift, *rest = super().step(action)
            return {"shift": shift, "extra": values(self.t)}, *rest

    return ifdd.from_gymnasium(lambda: Env(lambda env: False), horizon=500)


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (spaces.Sequence(spaces.Discrete(2)), lambda t: (1,) * (t > 400)),
        (spaces.Text(5, min_length=0), lambda t: "alarm" * (t > 3)),
    ],
    ids=["sequence", "text"],
)
def test_an_entry_that_is_empty_at_each_reset_is_not_dropped(space, values):
    with pytest.raises(ValueError, match=r"ignore=\['extra'\]"):
        with_entry(space, values)


def test_a_text_that_was_left_out_may_not_change_unseen():
    env = with_entry(spaces.Text(5), lambda t: "alarm" if t > 400 else "calm")
    with pytest.raises(ValueError, match="left out as always 'calm', and is now 'alarm'"):
        ifdd.record(env, steps=500)


def test_one_that_depends_on_its_own_past_is_not_said_to_share_state():
    class Wearing(Lasting):
        uses = 0

        def reset(self, **options):
            self.uses += 1
            return super().reset(**options)[0] + (self.uses > 2), {}

    with pytest.warns(ifdd.TrainingWarning, match="does not repeat an episode"):
        ifdd.from_gymnasium(lambda: Wearing(lambda env: False), horizon=100)
