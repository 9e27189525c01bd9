import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

from ifdd_jax._backend.regression import fitted_values, logistic_regression, sigmoid


def test_fitted_values_are_those_of_scikit_learn_although_a_column_repeats():
    random = np.random.default_rng(0)
    x, targets = random.normal(size=(200, 6))[:, [0, 0, 1, 2, 3]], random.normal(size=(200, 2))
    expected = Ridge(3.0, fit_intercept=False).fit(x, targets).predict(x)
    np.testing.assert_allclose(fitted_values(x, targets, 3.0), expected, atol=1e-9)


def test_logistic_weights_are_those_of_scikit_learn_from_a_start_far_away():
    random = np.random.default_rng(0)
    x, importance = random.normal(size=(2000, 3)), 2 * random.random(2000)
    labels = random.random(2000) < sigmoid(x @ [2, -1, 0])
    expected = LogisticRegression(C=0.1, fit_intercept=False).fit(x, labels, importance).coef_[0]
    found = logistic_regression(x.T, labels, np.full(3, -9.0), np.full(3, 10.0), 0.0, importance)
    np.testing.assert_allclose(found.weights, expected, atol=0.01)
