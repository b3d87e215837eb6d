"""Where a user's code cannot be compared with what began a directory, its results can."""

import numpy as np

from mfjax.meanfield.measures import exploitability, value
from mfjax.meanfield.policies import Policy
from mfjax.meanfield.tables import tabulate
from mfjax.models import Game
from mfjax.runs.results import Runs


def contradiction(runs: Runs) -> str | None:
    """How the present games or networks fail to give the saved results of the first seed, if they do."""
    try:
        configs = runs.configs
    except ValueError:  # Part of the code is still missing.
        return None
    for setting, config in enumerate(configs):
        game = getattr(config, "game", None)
        if not (isinstance(game, Game) and runs.steps[setting, 0]) or getattr(config, "watches", False):
            continue
        run = runs.outcome(setting)
        policy, scores = run["policy"], run["metrics"].get("exploitability", np.nan)
        if not np.isfinite(scores).all():
            continue
        # Another device may round a few greedy choices the other way.
        if isinstance(run.get("network"), Policy):
            moved = np.abs(tabulate(game, run["network"]) - policy) > 1e-3 + 0.02 * policy * (1 - policy)
            if moved.mean() > 0.1:
                return "your network has changed, as its saved weights now give another policy"
        now, rounding = float(exploitability(game, policy)), 1e-5 * np.abs(value(game, policy)).sum()
        if not abs(now - scores[-1]) <= 1e-3 * abs(scores[-1]) + 1e-5 * scores[0] + rounding:
            return f"your game has changed, as an exploitability of {scores[-1]:.6g} there is {now:.6g} here"
    return None
