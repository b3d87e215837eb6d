"""What all pictures share."""

import io
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

MOST_LINES = 8


class Picture(Figure):
    """A figure that a notebook shows, even if pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=100)
        return file.getvalue()


def panels(rows: int, columns: int, width: float, height: float) -> tuple[Figure, Any]:
    """A figure and its axes [rows, columns], with the size of one panel in inches."""
    figure = Picture(figsize=(columns * width + 1, rows * height + 0.4), dpi=150, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def whole_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def verbatim(text: str) -> str:
    """So that matplotlib does not take a user's text for mathematics."""
    return text.replace("$", r"\$")
