"""How time and memory grow with the game, the crowd and the number of seeds.

python -m bench.scaling solvers grids particles seeds
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import tyro

import mfjax
from bench.safe_speed import matrix_rate
from bench.timing import isolated, report, time_training, timed
from mfjax.catalog import SOLVERS
from mfjax.solvers.deep.base import DeepSolver
from mfjax.solvers.iterative import GameSolver

Row = dict[str, Any]


def _solver(name: str) -> Row:
    kind = SOLVERS[name]
    iterations = 10 if issubclass(kind, DeepSolver) else 100
    run = time_training(kind(mfjax.make("four_rooms"), iterations))
    return {
        "solver": kind.__name__,
        "compile s": run["compile_s"],
        "ms an iteration": 1e3 * run["warm_s"] / iterations,
    }


def solvers() -> Iterator[Row]:
    """Every solver of games, at its defaults on four rooms."""
    return (isolated(_solver, name) for name, kind in SOLVERS.items() if issubclass(kind, GameSolver))


def _grid(size: int, iterations: int) -> Row:
    game = mfjax.make("four_rooms", size=size, horizon=20)
    run = time_training(mfjax.OMD(game, iterations), repeats=1 if size > 500 else 3)
    each = 1e9 * run["warm_s"] / iterations / (game.num_states * game.horizon)
    return {"size": size, "compile s": run["compile_s"], "ns a state and time": each}


def _memory_floor() -> Row:
    """An iteration must read and write the logits and the policy, and read the policy twice more."""
    table, double = jnp.ones(2**26), jax.jit(lambda table: 2 * table, donate_argnums=0)
    seconds, table = timed(double, double(table))
    return {
        "size": "floor from memory bandwidth",
        "ns a state and time": 1e9 * 6 * 5 * seconds / (2 * table.size),
    }


def grids() -> Iterator[Row]:
    """OMD with exploitability on four rooms, horizon 20."""
    for size, iterations in [(13, 2000), (101, 100), (301, 100), (1001, 100)]:
        yield isolated(_grid, size, iterations)
    yield isolated(_memory_floor)


def _particles(particles: int) -> Row:
    config, key = mfjax.DMOMD(mfjax.make("flocking"), particles=particles).on_device(), jax.random.key(0)
    state = jax.jit(config.init)(key)
    update = jax.jit(config.update).lower(state, 1).compile()
    seconds = min(timed(update, state, 1)[0] for _ in range(2))
    return {
        "particles": f"{particles:,}",
        "s an iteration": seconds,
        "working MiB": update.memory_analysis().temp_size_in_bytes / 2**20,
    }


def particles() -> Iterator[Row]:
    """D-MOMD on flocking."""
    return (isolated(_particles, 10**power) for power in (4, 5, 6))


def _seeds(count: int, iterations: int) -> Row:
    config = mfjax.DMOMD(mfjax.make("four_rooms"), iterations)
    keys = jax.random.split(jax.random.key(0), count)
    program = jax.jit(jax.vmap(mfjax.train, (None, 0))).lower(config, keys).compile()
    rate = count * iterations / min(timed(program, config, keys)[0] for _ in range(2))
    game = config.game
    weights = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(config.init, keys[0]).learner.params))
    operations = weights * (6 * config.updates * config.batch_size + 2 * game.horizon * game.num_states)
    return {
        "vmapped seeds": count,
        "transitions/s": rate * config.episodes_for(config.samples) * game.horizon,
        "gradient steps/s": rate * config.updates,
        "default runs/hour": 3600 * rate / mfjax.DMOMD(game).iterations,
        "share of the matrix rate": rate * operations / matrix_rate(),
    }


def seeds(counts: tuple[int, ...]) -> Iterator[Row]:
    """D-MOMD on four rooms."""
    return (isolated(_seeds, count, max(10, 200 // count)) for count in counts)


def main(
    parts: tyro.conf.Positional[tuple[Literal["solvers", "grids", "particles", "seeds"], ...]],
    seed_counts: tuple[int, ...] = (1, 8, 64),
    out: Path = Path("runs/bench"),
) -> None:
    studies = {
        "solvers": solvers,
        "grids": grids,
        "particles": particles,
        "seeds": lambda: seeds(seed_counts),
    }
    for part in parts:
        report(part, list(studies[part]()), out)


if __name__ == "__main__":
    tyro.cli(main)
