"""How time and memory grow with the game, the crowd and the number of seeds.

python -m bench.scaling compilation grids particles cities seeds
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import jax
import tyro

import mfjax
from bench import floors
from bench.safe_speed import large_cities
from bench.timing import (
    OUT,
    Row,
    cold_and_warm,
    compiled_training,
    isolated,
    report,
    time_training,
    timed,
    with_peak,
)
from mfjax.catalog import SOLVERS
from mfjax.compiling import TunedJit
from mfjax.games import GAMES
from mfjax.solvers.exact.base import ExactSolver


def _compile_seconds(config: ExactSolver) -> float:
    jax.clear_caches()
    return compiled_training(config)[0]


def _compilations(name: str) -> Row:
    solvers = [kind for kind in SOLVERS.values() if issubclass(kind, ExactSolver)]
    return {"game": name} | {kind.__name__: _compile_seconds(kind(mfjax.make(name))) for kind in solvers}


def compilation() -> Iterator[Row]:
    """Seconds to trace and compile each exact solver on each game, both at their defaults."""
    return (
        isolated(_compilations, name)
        for name, kind in GAMES.items()
        if issubclass(kind, mfjax.Game) and kind.horizon
    )


def _grid(size: int, iterations: int) -> Row:
    game = mfjax.make("four_rooms", size=size, horizon=20)
    run = time_training(mfjax.OMD(game, iterations), repeats=1 if size > 500 else 3)
    each = 1e9 * run["warm_s"] / iterations / (game.num_states * game.horizon)
    return {"size": size, "compile s": run["compile_s"], "ns a state and time": each}


def _memory_floor() -> Row:
    """An iteration must read and write the logits and the policy, and read the policy twice more."""
    seconds = floors.rewrite_seconds(2**28) / 2**27  # To read or to write one number.
    return {"size": "floor from memory bandwidth", "ns a state and time": 1e9 * 6 * 5 * seconds}


def grids() -> Iterator[Row]:
    """OMD with exploitability on four rooms, horizon 20."""
    for size, iterations in [(13, 2000), (101, 100), (301, 100), (1001, 100)]:
        yield isolated(with_peak, _grid, size, iterations)
    yield isolated(_memory_floor)


def _particles(particles: int) -> Row:
    config, key = mfjax.DMOMD(mfjax.make("flocking"), particles=particles).on_device(), jax.random.key(0)
    state = jax.jit(config.init)(key)
    update = TunedJit(config.update).lower(state, 1).compile()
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
    cold, warm = cold_and_warm(jax.vmap(mfjax.train, (None, 0)), config, keys, repeats=2)
    rate = count * iterations / warm
    game = config.game
    operations = floors.product_operations(config.update, jax.eval_shape(config.init, keys[0]), 1)
    return {
        "vmapped seeds": count,
        "compile s": cold - warm,
        "transitions/s": rate * config.episodes_for(config.samples) * game.horizon,
        "gradient steps/s": rate * config.updates,
        "default runs/hour": 3600 * rate / mfjax.DMOMD(game).iterations,
        "share of the matrix rate": rate * operations / floors.matrix_rate(),
    }


def seeds(counts: tuple[int, ...]) -> Iterator[Row]:
    """D-MOMD on four rooms."""
    return (isolated(with_peak, _seeds, count, max(10, 200 // count)) for count in counts)


def main(
    parts: tyro.conf.Positional[tuple[Literal["compilation", "grids", "particles", "cities", "seeds"], ...]],
    seed_counts: tuple[int, ...] = (1, 8, 64),
    out: Path = OUT,
) -> None:
    studies = {
        "compilation": compilation,
        "grids": grids,
        "particles": particles,
        "cities": large_cities,
        "seeds": lambda: seeds(seed_counts),
    }
    for part in parts:
        report(part, studies[part](), out)


if __name__ == "__main__":
    tyro.cli(main)
