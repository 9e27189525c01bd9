"""The public logs of the scoreboard, which are loaded from the packages that carry them."""

import time
import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...algorithms.fit.fit import fit
from ...report.statistics import Interval, ratio
from ...settings import Plain
from .problems import admissible, sepsis, survival

if TYPE_CHECKING:
    from pandas import DataFrame

STAYS, FOLDS = 5000, 5


class PublicTrial(NamedTuple):
    """A randomised trial in `causaldata`."""

    name: str
    action: str
    reward: str
    ignore: tuple[str, ...] = ()  # what was measured after the action

    def load(self) -> "DataFrame":
        """As it comes, but for the rows without an action or a reward."""
        import causaldata

        table = getattr(causaldata, self.name).load_pandas().data
        return table.dropna(subset=[self.action, self.reward])


TRIALS = {
    "insurance": PublicTrial("social_insure", "intensive", "takeup_survey"),  # Cai et al. (2015)
    "hiv-results": PublicTrial("thornton_hiv", "any", "got", ("tinc",)),  # Thornton (2008)
    "job-training": PublicTrial(
        "nsw_mixtape", "treat", "re78"
    ),  # LaLonde (1986), Dehejia and Wahba (1999)
    "letters": PublicTrial("black_politicians", "treat_out", "responded"),  # Broockman (2013)
}
LOGS = (*TRIALS, "sepsis-stays")


def stays(random: np.random.Generator, count: int = STAYS) -> "DataFrame":
    """Stays in ICU-Sepsis, under its estimate of the clinicians' policy."""
    import pandas

    model, clinicians, parts = sepsis().dynamics, sepsis().expert_policy, []  # type: ignore[attr-defined]

    def drawn(chances: np.ndarray) -> np.ndarray:
        sums = chances.cumsum(1)
        return (sums < sums[:, -1:] * random.random((len(sums), 1))).sum(1)

    stay, state = np.arange(count), drawn(np.tile(model["d_0"], (count, 1)))
    while len(stay):
        action = drawn(clinicians[state])
        after = drawn(model["tx_mat"][state, action])
        ended = after >= len(clinicians) - 3  # death, survival, and the state after both
        reward = model["r_mat"][state, action, after]
        row = {"episode": stay, "state": state, "action": action, "reward": reward}
        parts.append(pandas.DataFrame(row | {"terminated": ended}))
        stay, state = stay[~ended], after[~ended]
    return pandas.concat(parts).sort_values("episode", kind="stable")


def _gain_of_forests(
    table: "DataFrame", trial: PublicTrial, random: np.random.Generator
) -> Interval:
    """A forest for each action, and the action with the best forecast: cross-fitted, as ours."""
    import pandas
    from sklearn.ensemble import RandomForestRegressor

    others = table.drop(columns=[trial.action, trial.reward, *trial.ignore])
    x, y = pandas.get_dummies(others).to_numpy(float), table[trial.reward].to_numpy(float)
    action, fold = table[trial.action].factorize()[0], random.permutation(len(y)) % FOLDS
    q, seed = np.zeros((len(y), action.max() + 1)), random.integers(1 << 30)
    forest = RandomForestRegressor(60, min_samples_leaf=20, max_features=0.5, random_state=seed)
    for k, a in np.ndindex(FOLDS, q.shape[1]):
        rows = (fold != k) & (action == a)
        q[fold == k, a] = forest.fit(x[rows], y[rows]).predict(x[fold == k])
    importance = (q.argmax(1) == action) / (np.bincount(action) / len(y))[action]
    return ratio(q.max(1) + importance * (y - q.max(1)) - y, np.ones(len(y)))


def _fitted_q(table: "DataFrame", random: np.random.Generator) -> np.ndarray:
    """[state]: the actions of fitted Q-iteration with a forest, on the states' measurements."""
    from sklearn.ensemble import ExtraTreesRegressor

    centres, actions = sepsis().state_cluster_centers, np.arange(25)  # type: ignore[attr-defined]
    doses = np.stack(np.divmod(actions, 5), 1)
    grid = np.hstack([centres.repeat(25, 0), np.tile(doses, (len(centres), 1))])
    state, action, reward, ended = (table[x].to_numpy() for x in table.columns[1:])
    pair, tried = 25 * state + action, np.zeros(len(grid), bool)
    tried[pair], values, counts = True, np.zeros(len(centres)), np.bincount(pair)
    seen = np.flatnonzero(counts)
    for _ in range(20):
        targets = (
            np.bincount(pair, reward + ~ended * values[np.roll(state, -1)])[seen] / counts[seen]
        )
        forest = ExtraTreesRegressor(
            20, min_samples_leaf=5, max_features=0.3, random_state=random.integers(1 << 30)
        )
        forest.fit(grid[seen], targets, counts[seen])
        q = np.where(tried, forest.predict(grid), 0).reshape(-1, 25)
        values = q.max(1)
    return q.argmax(1)


def scored(name: str, key: np.ndarray) -> Plain:
    """Gains over the logger. Those in ICU-Sepsis are exact, apart from the estimate of `fit`."""
    random, began = np.random.default_rng(key), time.perf_counter()
    if trial := TRIALS.get(name):
        table = trial.load()
        run = fit(table, 0, key=key, action=trial.action, reward=trial.reward, ignore=trial.ignore)  # type: ignore[arg-type]
        seconds, (logger, single) = time.perf_counter() - began, run.baselines
        rivals = {
            "best single action": single["value"].mean - logger["value"].mean,
            "scikit-learn": _gain_of_forests(table, trial, random).mean,
        }
    else:
        run = fit(table := stays(random), 1, key=key)
        seconds, floor = time.perf_counter() - began, survival(sepsis().expert_policy)  # type: ignore[attr-defined]
        with warnings.catch_warnings(action="ignore"):  # Some states are in no stay.
            ours = run.policy().predict({"state": np.arange(len(admissible()))})
        always = max(survival(np.eye(25)[np.full(len(admissible()), a)]) for a in range(25))
        rivals = {
            "true gain": survival(np.eye(25)[np.asarray(ours)]) - floor,
            "best single action": always - floor,
            "scikit-learn": survival(np.eye(25)[_fitted_q(table, random)]) - floor,
        }
    found = {"rows": len(table), "logger": run.baselines["value"][0].mean}
    return (
        found
        | {"gain": run.gain.mean, "±": run.gain.margin}
        | rivals
        | {"seconds": round(seconds, 1)}
    )
