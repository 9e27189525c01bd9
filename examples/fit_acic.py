"""`fit` beside a T-learner of forests on ACIC 2016 (Dorie et al., 2019), whose truth is known.

python examples/fit_acic.py [1 2 3 4 5]

It needs the package `causallib`, which carries the data. True gains are in 30% of the rows.
"""

import argparse
import importlib.util
import time
import warnings
from pathlib import Path

import numpy as np
import pandas
from sklearn.ensemble import RandomForestRegressor

import ifdd_jax as ifdd


def measure(folder: Path, number: int) -> dict[str, object]:
    people, outcomes = (pandas.read_csv(folder / f"{x}.csv") for x in ("x", f"zymu_{number}"))
    treated, effect = outcomes["z"].to_numpy(), (outcomes["mu1"] - outcomes["mu0"]).to_numpy()
    reward = np.where(treated, outcomes["y1"], outcomes["y0"])
    new, began = np.random.default_rng(number).random(len(people)) < 0.3, time.process_time()
    run = ifdd.fit(people.assign(action=treated, reward=reward)[~new], discount=0)
    seconds, x = time.process_time() - began, pandas.get_dummies(people).to_numpy(float)
    forest = RandomForestRegressor(100, min_samples_leaf=5, max_features=0.3, random_state=0)
    sides = (~new & (treated == action) for action in range(2))
    forecasts = np.stack([forest.fit(x[rows], reward[rows]).predict(x[new]) for rows in sides])

    def gain(chosen: np.ndarray) -> float:
        return float(np.mean((chosen - treated[new]) * effect[new]))

    return {
        "ACIC": number,
        "fit says": str(run.gain),
        "fit": gain(np.asarray(run.policy().predict(people[new]))),
        "T-learner": gain(forecasts.argmax(0)),
        "oracle": gain(1 * (effect[new] > 0)),
        "CPU seconds": round(seconds),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, default=range(1, 6))
    args, package = parser.parse_args(), importlib.util.find_spec("causallib")
    if package is None or package.origin is None:
        parser.error("pip install causallib")
    warnings.simplefilter("ignore", ifdd.UnseenWarning)
    data = Path(package.origin).parent / "datasets" / "data" / "acic_challenge_2016"
    print(
        pandas.DataFrame([measure(data, n) for n in args.numbers]).round(2).to_string(index=False)
    )
