"""Solvers with their defaults on generated games with a small tree of noise, scored by a NumPy recursion.

python -m bench.tree solve DMOMD DAFP PolicyGradient --games 4
"""

import argparse
import time

import jax
import numpy as np

import mfjax
from tests.noise.generated import brute_force, by_history, generate


def held_out(number: int) -> tuple:
    """No default was chosen on these seeds."""
    sizes = {"states": 8, "actions": 4, "horizon": 5, "noises": 2 + number // 4 % 2}
    return generate(100 + number, drag=0.5, scale=10.0 ** (number % 4 - 2), **sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("solvers", nargs="+")
    parser.add_argument("--games", type=int, default=4)
    flags = parser.parse_args()
    for name in flags.solvers:
        for number in range(flags.games):
            (model, game), began = held_out(number), time.perf_counter()
            key = jax.random.key(number)
            result = mfjax.solve(game) if name == "solve" else mfjax.train(getattr(mfjax, name)(game), key)
            seconds = jax.block_until_ready(result) and time.perf_counter() - began
            uniform = brute_force(model, game, lambda *_: np.full((8, 4), 1 / 4))[0]
            found = brute_force(model, game, by_history(model, game, result.policy))[0]
            lower, _, upper = np.array(mfjax.approximate_exploitability(game, result.policy, key)) / uniform
            print(f"{name}, game {number}: {found / uniform:.2g} of uniform in {seconds:.0f} s;", end=" ")
            print(f"interval {lower:.2g} to {upper:.2g}", flush=True)


if __name__ == "__main__":
    main()
