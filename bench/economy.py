"""Aiyagari's economy beside QuantEcon and plain JAX: `python -m bench.economy [--quantecon PYTHON]`."""

import json
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from jax import Array

import mfjax
from bench.timing import OUT, Row, isolated, report, with_peak

INCOMES, SWITCHES, DISCOUNT = np.array([0.1, 1.0]), np.array([[0.9, 0.1], [0.1, 0.9]]), 0.96


@partial(jax.jit, static_argnums=0)
def bisection(assets: int) -> Array:
    """K to 10⁻⁴, with Howard's policy iteration started from the last values. It is one compiled program."""
    grid, size = jnp.linspace(1e-10, 20, assets), 2 * assets
    own, income, switches = grid.repeat(2), jnp.tile(INCOMES, assets), jnp.tile(SWITCHES, (assets, 1))

    def chain(choice: Array) -> Array:
        return (jax.nn.one_hot(choice, assets)[:, :, None] * switches[:, None]).reshape(size, size)

    def halve(_: Array, carry: tuple) -> tuple:
        low, high, value = carry
        capital = (low + high) / 2
        left = (0.67 * capital**0.33 * income + (0.95 + 0.33 * capital**-0.67) * own)[:, None] - grid
        reward = jnp.where(left > 0, jnp.log(left), -jnp.inf)

        def best(value: Array) -> Array:
            return (
                reward + DISCOUNT * jnp.matmul(switches, value.reshape(-1, 2).T, precision="highest")
            ).argmax(1)

        def improve(carry: tuple) -> tuple:
            choice, _, _, count = carry
            value = jnp.linalg.solve(
                jnp.eye(size) - DISCOUNT * chain(choice), reward[jnp.arange(size), choice]
            )
            return best(value), choice, value, count + 1

        start = best(value), jnp.full(size, -1), value, 0
        choice, _, value, _ = jax.lax.while_loop(
            lambda c: jnp.any(c[0] != c[1]) & (c[3] < 30), improve, start
        )
        law = jnp.linalg.solve(jnp.eye(size) - chain(choice).T + 1, jnp.ones(size))
        short = law @ own > capital
        return jnp.where(short, capital, low), jnp.where(short, high, capital), value

    return jax.lax.fori_loop(0, 18, halve, (1.0, 20.0, jnp.zeros(size)))[0]


def with_solve(assets: int) -> Array:
    game = mfjax.make("aiyagari", assets=assets)
    result = mfjax.solve(game)
    return (
        np.asarray(result.flow[0, 0]) @ np.linspace(0, 20, assets).repeat(2) if result.converged else np.nan
    )


def with_train(assets: int) -> Array:
    result = mfjax.train(mfjax.MarketClearing(mfjax.make("aiyagari", assets=assets)), jax.random.key(0))
    return np.asarray(result.flow)[0, 0] @ np.linspace(0, 20, assets).repeat(2)


METHODS = {"solve": with_solve, "train(MarketClearing)": with_train, "plain JAX": bisection}


def measure(method: str, assets: int) -> Row:
    seconds = []
    for _ in range(8 if assets < 1000 else 2):
        start = time.perf_counter()
        capital = float(METHODS[method](assets))
        seconds.append(time.perf_counter() - start)
    return {
        "method": method,
        "assets": assets,
        "K": f"{capital:.4f}",
        "first_s": seconds[0],
        "warm_s": min(seconds[1:]),
    }


def rows(quantecon: str | None, sizes: tuple[int, ...]) -> Iterator[Row]:
    for method in METHODS:
        yield isolated(with_peak, measure, method, 200)
    if quantecon:
        script = Path(__file__).with_name("economy_quantecon.py")
        yield isolated(_run, quantecon, script)
    for assets in sizes:
        yield isolated(with_peak, measure, "solve", assets)


def _run(python: str, script: Path) -> Row:
    return json.loads(subprocess.check_output([python, "-P", script]))


def main(quantecon: str | None = None, sizes: tuple[int, ...] = (600, 2000), out: Path = OUT) -> None:
    """`quantecon` is a Python that has that package, whose numba may need an older NumPy than mfjax does."""
    report("economy", rows(quantecon, sizes), out)


if __name__ == "__main__":
    tyro.cli(main)
