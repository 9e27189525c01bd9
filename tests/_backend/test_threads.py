import contextlib

from helpers import Shelf, keys
from threadpoolctl import threadpool_info, threadpool_limits

import ifdd_jax as ifdd
from ifdd_jax._backend.threads import plain_blas


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_is_held_until_the_last_of_two_overlapping_calls_ends():
    with threadpool_limits(2, "blas"):
        before, first = blas_threads(), contextlib.ExitStack()
        first.enter_context(plain_blas)
        with plain_blas:
            first.close()
            assert blas_threads() == {1}
        assert blas_threads() >= before == {2}


def test_solve_does_not_split_its_sums_by_the_cores():
    """The environment is first traced before the warm-up."""
    seen = []

    class Watched(Shelf):
        def reset(self, key):
            seen.append(blas_threads())
            return super().reset(key)

    def after_learning(run):
        seen.append(blas_threads())

    with threadpool_limits(2, "blas"):
        ifdd.solve(Watched(), keys(1), steps=400, eval_episodes=0, callback=after_learning)
    assert seen[0] == seen[-1] == {1}
