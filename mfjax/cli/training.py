"""`mfjax train`."""

import dataclasses
from typing import Annotated

import jax
import numpy as np
import tyro

from mfjax.catalog import GAMES, SOLVERS
from mfjax.cli.flags import flags_of, given
from mfjax.cli.machine import Machine
from mfjax.cli.parsing import parse
from mfjax.config import require_known
from mfjax.runs.train import train as train_one


def train(solver: str, game: str, arguments: list[str], several: bool) -> None:
    require_known("solver", solver, SOLVERS)
    require_known("game", game, GAMES)
    groups = [
        ("solver", Annotated[flags_of(SOLVERS[solver], False), tyro.conf.arg(name="")]),
        ("game", flags_of(GAMES[game], False)),
        ("seeds", int, 1),
    ]
    flags = parse(dataclasses.make_dataclass("Flags", groups), arguments, f"mfjax train {solver} {game}")
    Machine().set_up()
    solver_flags, game_flags = (
        {k: v[0] for k, v in given(group).items()} for group in (flags.solver, flags.game)
    )
    config = SOLVERS[solver](GAMES[game](**game_flags), **solver_flags)  # type: ignore[call-arg]
    metrics = jax.vmap(train_one, (None, 0))(config, jax.vmap(jax.random.key)(np.arange(flags.seeds))).metrics
    print("iteration", config.objective)
    for row in np.unique(np.linspace(0, config.num_steps - 1, 21).round().astype(int)):
        print(f"{metrics['iteration'][0, row]:9}", *(f"{x:10.4g}" for x in metrics[config.objective][:, row]))
