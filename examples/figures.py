"""Draw the pictures of the docs that are not part of `ifdd paper`.

python examples/figures.py docs/figures
"""

import sys
from pathlib import Path

import jax
import numpy as np
from PIL import Image

import ifdd_jax as ifdd
from ifdd_jax.experiments.presets import preset
from ifdd_jax.plot.domains import frame

STATES = {
    "pendulum": [0.3, -0.5],
    "blocksworld": [0, 0, 1, 3, 5, 5],
    "surveillance": [3, 2, 1, 6, 7, 10, 1, 1, 0, 1, 0, 1],
    "rescue": [4, 8, 2, 7, 1, 0, 1, 0, 1, 0, 0, 0, 0, 0],
    "inventory": [2, 7, 0, 5, 1, 0, 0, 0, 1],
    "sysadmin": [int(i not in (3, 10, 11, 16)) for i in range(20)],
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    frames = [frame(ifdd.envs.make(k), np.array(v), k) for k, v in STATES.items()]
    Image.fromarray(np.vstack([np.hstack(frames[i : i + 2]) for i in (0, 2, 4)])).save(
        folder / "domains.png"
    )
    Image.fromarray(
        frame(ifdd.envs.make("depot"), np.array([9, 4, 12, 2, 7, 15, 0, 6, 10, 5, 1]), "depot")
    ).save(folder / "depot.png")
    policies = {
        name: ifdd.train(
            ifdd.envs.make(name),
            preset(name).agent,
            jax.random.key(0),
            steps=100_000,
            eval_episodes=0,
        ).policy()
        for name in ("pendulum", "blocksworld")
    }
    ifdd.plot.value_map(policies["pendulum"], "angle", "rate").savefig(folder / "values.png")
    ifdd.plot.feature_graph(policies["blocksworld"], top=4).savefig(folder / "graph.png")
    run = ifdd.solve(ifdd.envs.make("inventory"), jax.random.key(0), steps=10_000, checkpoints=1)
    ifdd.plot.dependencies(run.model).savefig(folder / "model.png")
