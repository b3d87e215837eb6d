"""Heat maps of mass on a grid."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from mfjax.plots.view import View

MASS = colormaps["viridis"].with_extremes(bad="0.75")
SHARE = "share of the population"


def heat_maps(
    figure: Figure, row: Any, view: View, masses: np.ndarray, scale: Normalize, label: str = SHARE
) -> list:
    """A heat map of each of `masses` [len(row), S], with one colour bar."""
    images = [_map(axes, view, mass, scale) for axes, mass in zip(row, masses, strict=True)]
    figure.colorbar(images[0], ax=list(row), label=label, shrink=0.85)
    return images


def _map(axes: Axes, view: View, mass: np.ndarray, scale: Normalize) -> Any:
    # North is up, but a maze is shown as it is typed, from the top.
    origin: Any = "upper" if np.any(view.walls) else "lower"  # type: ignore[arg-type]
    box: Any = None if view.bounds is None else view.bounds[[0, 2, 1, 3]].tolist()
    image = axes.imshow(
        as_image(view, mass, scale), MASS, scale, origin=origin, extent=box, interpolation="nearest"
    )
    if box is None:
        axes.set(xticks=[], yticks=[])
    else:
        south, north = box[2:]
        axes.set_aspect(1 / np.cos(np.radians(south + north) / 2) if max(-south, north) < 90 else "equal")
        axes.locator_params(nbins=3)
        axes.ticklabel_format(useOffset=False)
        axes.tick_params(labelsize="small")
    return image


def as_image(view: View, mass: np.ndarray, scale: Normalize) -> np.ndarray:
    """[rows, columns], NaN on walls. Further axes, such as floors, are stacked with a gap between."""
    assert view.walls is not None
    cells = np.where(view.walls, np.nan, mass.clip(scale.vmin or 0).reshape(view.walls.shape))
    floors = np.pad(cells.reshape(-1, *cells.shape[-2:]), [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
    return floors.reshape(-1, cells.shape[-1])[:-1]


def colour_scale(masses: np.ndarray, uniform: float | None = None) -> Normalize:
    """Logarithmic if a linear scale would show only the peak. `uniform` is a cell's mass if all are equal."""
    peak, uniform = np.nan_to_num(masses).max(), uniform or 1 / masses.shape[-1]
    return LogNorm(uniform / 10, peak) if peak > 10 * uniform else Normalize(0, peak or 1)
