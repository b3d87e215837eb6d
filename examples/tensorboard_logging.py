"""Follow a sweep with `tensorboard --logdir runs/board`. Needs `pip install tensorboardX`."""

from pathlib import Path

import pandas as pd
import tyro
from tensorboardX import SummaryWriter

import mfjax


def main(out: Path = Path("runs/board"), quick: bool = False) -> None:
    """
    Args:
        out: Where the event files go.
        quick: A few iterations only.
    """
    config = mfjax.DMOMD(mfjax.make("sis"), iterations=3 if quick else 300)
    with SummaryWriter(str(out)) as writer:

        def log(rows: pd.DataFrame) -> None:
            # For Weights & Biases: wandb.log({name: row.exploitability, "iteration": row.iteration}).
            for row in rows.itertuples():
                name = f"exploitability/rate {row.learning_rate:g}, seed {row.seed}"
                writer.add_scalar(name, row.exploitability, row.iteration)

        runs = mfjax.sweep(config, seeds=2, grid={"learning_rate": [1e-3, 3e-3]}, callback=log)
    print("best:", runs.best)


if __name__ == "__main__":
    tyro.cli(main)
