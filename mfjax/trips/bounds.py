"""The box that the grid covers, as [[west, south], [east, north]]."""

from collections.abc import Sequence

import numpy as np

_BUSY = 0.0005
"""The share of all trips' ends that makes a place busy. At least five are needed."""


def checked_box(bounds: Sequence[float]) -> np.ndarray:
    box = np.asarray(bounds, float)
    if box.shape != (4,) or not np.isfinite(box).all() or (box[:2] >= box[2:]).any():
        raise ValueError(
            f"bounds must be (west, south, east, north) with west < east and south < north, got {bounds!r}"
        )
    return box.reshape(2, 2)


def require_unswapped(points: np.ndarray) -> None:
    """Raise if the two ends of `points` [axis, end, N] meet only when the axes of one are swapped."""
    (start, end), radius = _centres_and_radius(points)
    if np.abs(start - end).max() > 10 * max(np.abs(start - end[::-1]).max(), radius, 0.1):
        raise ValueError(
            f"longitude and latitude are swapped at one end: pickups lie around {start.tolist()} and "
            f"drop-offs around {end.tolist()}; put them in order with columns="
        )


def box_without_strays(points: np.ndarray) -> np.ndarray:
    """The smallest box around the bulk of `points` [axis, end, N] and every busy place within its reach."""
    from scipy.ndimage import binary_dilation, convolve

    centres, radius = _centres_and_radius(points)
    # A compact town's airport is many radii away, but within a degree or so.
    reach = max(50 * radius, 1.5 * np.all(np.abs(centres) <= [180, 90]))
    points = points.reshape(2, -1)
    points = points[:, np.any([(np.abs(points - at[:, None]) <= reach).all(0) for at in centres], 0)]

    low, high = np.quantile(_sample(points), [0.05, 0.95], axis=1, method="nearest")[..., None]
    in_bulk = np.all((np.abs(points - (low + high) / 2) <= high - low) | (low == high), 0)
    side = max(radius, np.ptp(points, axis=1).max() / 1000) or 1
    cells = tuple(((points - points.min(1, keepdims=True)) / side).astype(np.int32))
    shape = tuple(axis.max() + 1 for axis in cells)
    counts = np.bincount(np.ravel_multi_index(cells, shape), minlength=np.prod(shape)).reshape(shape)
    around = np.ones((3, 3), int)
    is_busy = convolve(counts, around, mode="constant") >= max(5, _BUSY * points.shape[1])

    kept = points[:, in_bulk | binary_dilation(is_busy & (counts > 0), around, 2)[cells]]
    if np.ptp(kept, axis=1).min() == 0:
        raise ValueError("the trips span no area; pass bounds=(west, south, east, north)")
    return np.array([kept.min(1), kept.max(1)])


def _sample(points: np.ndarray) -> np.ndarray:
    """Enough for a quantile."""
    return points[..., :: points.shape[-1] // 50_000 + 1]


def _centres_and_radius(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The median [end, axis] of each end, and the larger of the two ends' median distances from it."""
    points = _sample(points)
    centres = np.median(points, -1)
    return centres.T, np.median(np.abs(points - centres[..., None]).max(0), -1).max()
