"""The calls behind release_0_1_0.zip. Commit 54ca9a6 ran this file once, and its output is never remade."""

import contextlib
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import mfjax

SMALL = {"iterations": 4, "samples": 64, "batch_size": 16, "updates": 2, "network": mfjax.MLP((4,))}


class Stop(Exception):
    pass


def own_game(cost=0.1):
    moves = np.stack([np.eye(2), 1 - np.eye(2)], 1)
    return mfjax.tabular_game(
        initial=[0.9, 0.1],
        horizon=3,
        transition=moves,
        reward=lambda t, mu: -mu[:, None] - jnp.array([0, cost]),
    )


def sis():
    return mfjax.make("sis", horizon=3)


CONFIGS = {
    "exact": lambda: mfjax.OMD(mfjax.make("routing"), iterations=4),
    "search": lambda: mfjax.SocialOptimum(sis(), iterations=4),
    "own_game": lambda: mfjax.OMD(own_game(), iterations=4),
    "dmomd": lambda: mfjax.DMOMD(sis(), **SMALL),
    "dafp": lambda: mfjax.DAFP(sis(), capacity=100, **SMALL),
    "simulator": lambda: mfjax.DMOMD(mfjax.make("flocking", horizon=2), particles=20, eval_every=4, **SMALL),
    "planner": lambda: mfjax.SafePlanner(mfjax.make("swarm", cells=6, horizon=2), iterations=2),
    "ucrl": lambda: mfjax.SafeUCRL(mfjax.make("swarm", cells=6, horizon=2), episodes=2, updates=2),
}
HALFWAY = ("own_game", "dmomd", "dafp")


def stop_halfway(rows):
    if rows.iteration.max() >= 2:
        raise Stop


if __name__ == "__main__":
    for name, config in CONFIGS.items():
        mfjax.sweep(config(), 2, directory=Path(sys.argv[1], name))
    for name in HALFWAY:
        with contextlib.suppress(Stop):
            directory = Path(sys.argv[1], f"{name}_halfway")
            mfjax.sweep(CONFIGS[name](), 2, directory=directory, callback=stop_halfway, checkpoint_every=0)
