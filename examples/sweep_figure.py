"""Sweep OMD's step on two sizes of four rooms, and draw the figure. Kill it and run it again: it resumes."""

from pathlib import Path

import tyro

import mfjax
from mfjax.runs import use_all_cores


def main(out: Path = Path("runs/steps"), quick: bool = False) -> None:
    """
    Args:
        out: The run directory.
        quick: A few iterations only, in a directory of their own.
    """
    directory = out.with_name(f"{out.name}-quick") if quick else out
    config = mfjax.OMD(
        mfjax.make("four_rooms"), iterations=10 if quick else 20_000, eval_every=1 if quick else 20
    )
    grid = {"learning_rate": [0.01, 0.03, 0.1], "game.size": [9] if quick else [13, 21]}
    runs = mfjax.sweep(config, grid=grid, directory=directory)

    print(runs.to_dataframe().groupby(list(grid)).exploitability.last())
    print("best:", runs.best)
    mfjax.plots.learning_curves(runs).savefig(directory / "figure.pdf")
    print("figure:", directory / "figure.pdf")


if __name__ == "__main__":
    use_all_cores()
    tyro.cli(main)
