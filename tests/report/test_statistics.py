import numpy as np
import pytest

from ifdd_jax.report.statistics import compare


def test_pairing_removes_the_noise_that_both_policies_share():
    shared = np.random.default_rng(0).normal(0, 100, 4)
    lead = compare(shared + np.array([1, 3, 1, 3]), shared)
    assert lead.mean == pytest.approx(2) and lead.standard_error == pytest.approx(3**-0.5)
    assert lead.is_positive and not compare([2.0], [1.0]).is_positive


def test_rows_of_one_episode_are_not_independent_evidence():
    leads = np.repeat([3.0, -1.0, 2.0], 100)
    assert compare(leads, 0, np.arange(300)).is_positive
    assert not compare(leads, 0, np.arange(300) // 100).is_positive
