"""`PolicyGradient` on listed games. The defaults were chosen on other generated games and other seeds.

taskset -c 0 python -m bench.noise race update    # Timings; each wants a fresh process and a quiet core.
python -m bench.noise linear_quadratic_mfax beach_bar_mfax krusell_smith cyclic starts --seeds 3
"""

import argparse
import time
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

import mfjax
from mfjax.compiling import TunedJit

PUBLISHED = {"linear_quadratic_mfax": 4, "beach_bar_mfax": 22, "krusell_smith": 0.021}


def trained(config: mfjax.PolicyGradient, seed: int) -> tuple:
    """The result, and the seconds of CPU time that it took."""
    began = time.process_time()
    result = jax.block_until_ready(mfjax.train(config, jax.random.key(100 + seed)))
    return result, time.process_time() - began


def foresight(game: Any, policy: Any) -> str:
    """MFAX's measure: over every path, or over 64 of the economy's with their standard error."""
    if isinstance(game, mfjax.games.KrusellSmith):
        paths = [game.path(shocks) for shocks in np.random.default_rng(0).normal(size=(64, game.horizon))]
    elif isinstance(game, mfjax.games.BeachBarMFAX):
        paths = [game.path(bar, stays_open) for bar in game.sites for stays_open in (False, True)]
    else:
        paths = [game.path(1), game.path(-1)]
    scores = np.array([mfjax.exploitability(game, policy, common=path) for path in paths])
    error = f" ± {scores.std(ddof=1) / 8:.1g}" if len(paths) == 64 else ""
    return f"{scores.mean():.3g}{error}"


def peer_game(name: str, seed: int, **settings: Any) -> None:
    game = mfjax.make(name)
    config = mfjax.PolicyGradient(game, **settings)
    result, seconds = trained(config, seed)
    print(f"{name} {settings or ''} seed {seed}: {foresight(game, result.policy)} with foresight", end=" ")
    own = f"{config.objective} {result.metrics[config.objective][-1]:.3g}"
    print(f"(published {PUBLISHED[name]}), {own}, {seconds:.1f} s", flush=True)


def update(seed: int) -> None:
    """With the 8 paths that MFAX takes."""
    config = mfjax.PolicyGradient(mfjax.make("krusell_smith"), paths=8).on_device()
    step, seconds = TunedJit(type(config).update), []
    state = TunedJit(type(config).init)(config, jax.random.key(seed))
    for iteration in range(1, 12):
        began = time.process_time()
        state = jax.block_until_ready(step(config, state, iteration))
        seconds.append(time.process_time() - began)
    print(f"an update on the economy: {np.median(seconds):.2f} s", flush=True)


def _cyclic_reward(base: Array, payoffs: Array, t: Array, mu: Array, z: Array) -> Array:
    return base[z] + (payoffs[z] @ mu)[:, None]


def _moves(table: Array, t: Array, mu: Array, z: Array) -> Array:
    return table[z]


def cyclic(seed: int) -> None:
    """Each state's reward gains from some others' crowds what those lose to it, with some congestion."""
    for noises, horizon in ((2, 5), (3, 6)):
        random, scale = np.random.default_rng(100 + seed), 100.0 ** (seed % 3 - 1)
        rivalry = random.normal(size=(noises, 8, 8))
        payoffs = 3 * (rivalry - rivalry.swapaxes(1, 2)) - 2 * np.eye(8)
        base = 0.3 * random.normal(size=(noises, 8, 4)) + random.normal(size=(noises, 8, 1))
        chain = random.dirichlet(np.full(noises, 2.0), noises + 1)
        game = mfjax.tabular_game(
            initial=random.dirichlet(np.ones(8)),
            horizon=horizon,
            common=mfjax.MarkovNoise(chain[0], chain[1:]),
            transition=Partial(_moves, random.dirichlet(np.full(8, 0.05), (noises, 8, 4))),
            reward=Partial(_cyclic_reward, scale * base, scale * payoffs),
        )
        result, seconds = trained(mfjax.PolicyGradient(game), seed)
        first, *_, last = result.metrics["exploitability"]
        paths = noises ** (horizon + 1)
        print(
            f"cyclic game {seed}, {paths} paths: {last / first:.2%} of uniform, {seconds:.0f} s", flush=True
        )


def laws(kind: str, random: np.random.Generator, free: np.ndarray) -> np.ndarray:
    """48 different laws on the floor of four rooms."""
    centres, cells = (
        random.permutation(np.flatnonzero(free))[:48],
        np.transpose(np.divmod(np.arange(169), 13)),
    )
    distances = np.sum((cells - cells[centres, None]) ** 2, -1)
    masses = {
        "single cells": distances == 0,
        "heaps": np.exp(-distances / random.uniform(1, 12, (48, 1))),
        "random laws": random.exponential(size=(48, 169)),
    }[kind] * free
    return masses / masses.sum(1, keepdims=True)


def starts(seed: int) -> None:
    game = mfjax.make("four_rooms")
    for kind in ("single cells", "heaps", "random laws"):
        seen, new = np.split(laws(kind, np.random.default_rng(100 + seed), ~game.walls().ravel()), [32])
        result, seconds = trained(mfjax.PolicyGradient(game, initial_distributions=seen), seed)
        found, uniform = (
            jnp.array([mfjax.exploitability(game.starting(law[None]), policy) for law in new])
            for policy in (result.policy, mfjax.uniform_policy(game))
        )
        shares = f"{found.mean() / uniform.mean():.2%} of uniform, at worst {(found / uniform).max():.2%}"
        print(f"16 new {kind}, seed {seed}: {shares}, {seconds:.0f} s", flush=True)


TASKS = {name: partial(peer_game, name) for name in PUBLISHED} | {
    "krusell_smith": partial(peer_game, "krusell_smith", eval_every=1000),  # Its interval is slow to find.
    "race": partial(peer_game, "linear_quadratic_mfax", iterations=200),
    "plain": partial(peer_game, "linear_quadratic_mfax", entropy=0.0),
    "forgetful": partial(peer_game, "linear_quadratic_mfax", memory=False),
    "update": update,
    "cyclic": cyclic,
    "starts": starts,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", type=int, default=1)
    flags = parser.parse_args()
    for task in flags.tasks:
        for seed in range(flags.seeds):
            TASKS[task](seed)


if __name__ == "__main__":
    main()
