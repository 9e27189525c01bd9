import pytest
from helpers import Bits, assert_same, keys

import ifdd_jax as ifdd

AGENT = ifdd.Agent(ifdd.IFDD(5.0), epsilon=0.5)


def train(**options):
    return ifdd.train(Bits(), AGENT, keys(4), steps=1000, **options)


def test_a_callback_sees_each_checkpoint_and_may_stop_a_run_that_can_go_on(tmp_path):
    seen = []
    short = train(save=tmp_path / "r", callback=lambda run: seen.append(run) or run.steps == 300)
    assert [run.returns.shape for run in seen] == [(4, 1), (4, 2), (4, 3)] and short.steps == 300
    assert seen[0].policy().weights.tolist() != seen[2].policy().weights.tolist()
    assert_same(train(save=tmp_path / "r", resume=True), train(), skip=())


@pytest.mark.parametrize("save", [True, False])
def test_an_exception_in_a_callback_loses_nothing(save, tmp_path):
    with pytest.raises(ZeroDivisionError) as caught:
        train(save=tmp_path / "r" if save else None, callback=lambda run: 0 / (run.steps - 200))
    path = caught.value.__notes__[0].rpartition(" in ")[2]
    assert ifdd.load(path).checkpoints == (100, 200) and (path == str(tmp_path / "r")) == save
