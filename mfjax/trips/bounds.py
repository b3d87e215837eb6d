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
    points = _sample(points)
    if not (usable := np.all(np.isfinite(points) & (points != 0), (0, 1))).any():
        return
    (start, end), radius = _centres_and_radius(points[..., usable])
    if np.abs(start - end).max() > 10 * max(np.abs(start - end[::-1]).max(), radius, 0.1):
        raise ValueError(
            f"longitude and latitude are swapped at one end: pickups lie around {start.tolist()} and "
            f"drop-offs around {end.tolist()}; put them in order with columns="
        )


def box_without_strays(points: np.ndarray) -> np.ndarray:
    """The smallest box around the bulk of `points` [axis, end, N] and every busy place within its reach."""
    centres, radius = _centres_and_radius(points)
    # A compact town's airport is many radii away, but within a degree or so.
    reach = max(50 * radius, 1.5 * np.all(np.abs(centres) <= [180, 90]))

    def in_reach(points: np.ndarray) -> np.ndarray:
        return points[:, np.any([(np.abs(points - at[:, None]) <= reach).all(0) for at in centres], 0)]

    points = points.reshape(2, -1)
    sample = in_reach(_sample(points))
    least, low, high, most = np.quantile(sample, [0, 0.05, 0.95, 1], axis=1, method="nearest")[..., None]
    low, high = np.where(low < high, [low - (high - low) / 2, high + (high - low) / 2], [least, most])
    in_bulk = np.all((points >= low) & (points <= high), 0)
    outer = in_reach(points[:, ~in_bulk])
    by_busy_place = outer[:, _near_busy_place(outer, sample, radius)]
    kept = np.array([np.r_[axis[in_bulk], more] for axis, more in zip(points, by_busy_place, strict=True)])
    if np.any((box := np.array([kept.min(1), kept.max(1)]))[0] == box[1]):
        raise ValueError("the trips span no area; pass bounds=(west, south, east, north)")
    return box


def _near_busy_place(points: np.ndarray, sample: np.ndarray, radius: float) -> np.ndarray:
    """[N]: whether each of `points` [2, N] is within two cells of one where `sample` [2, M] gathers."""
    from scipy.ndimage import binary_dilation, convolve

    both = np.hstack([points, sample])
    side = max(radius, np.ptp(both, axis=1).max() / 1000) or 1
    cells = ((both - both.min(1, keepdims=True)) / side).astype(np.int32)
    own, sampled = map(tuple, np.split(cells, [points.shape[1]], 1))
    counts, around = np.zeros(cells.max(1) + 1, int), np.ones((3, 3), int)
    np.add.at(counts, sampled, 1)
    is_busy = convolve(counts, around, mode="constant") >= max(5, _BUSY * sample.shape[1])
    return binary_dilation(is_busy & (counts > 0), around, 2)[own]


def _sample(points: np.ndarray) -> np.ndarray:
    """Enough for a quantile or a share. A stride could fall in step with the rows."""
    size = points.shape[-1]
    return points if size <= 200_000 else points[..., np.random.default_rng(0).integers(size, size=200_000)]


def _centres_and_radius(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The median [end, axis] of each end, and the larger of the two ends' median distances from it."""
    points = _sample(points)
    centres = np.median(points, -1)
    return centres.T, np.median(np.abs(points - centres[..., None]).max(0), -1).max()
