"""The flags of safe control: constraints, and a file of trips."""

import dataclasses
import warnings
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import DisallowNone, UseAppendAction, arg

from mfjax.control import ControlEnvironment, MaxShare, MinEntropy, MinShare
from mfjax.trips import Trips, read_trips

Districts = Annotated[
    UseAppendAction[list[tuple[float, ...]]], arg(metavar="SHARE CORNER CORNER", help_behavior_hint="")
]


@dataclasses.dataclass
class ConstraintFlags:
    """What must hold at every step of every episode."""

    min_entropy: Annotated[tuple[float, ...], arg(metavar="RATIO", help_behavior_hint="")] = ()
    """Keep this share of the largest possible entropy."""
    max_share: Districts = dataclasses.field(default_factory=list)
    """Cap the share in a box of the unit interval or square, as in `0.3  0 0  0.5 0.5`. Repeatable."""
    min_share: Districts = dataclasses.field(default_factory=list)
    """Keep at least this share in a box. Repeatable."""

    def build(self, game: Any) -> tuple[Any, dict[str, list]]:
        """The first constraint, and the grid over the others."""
        if not isinstance(game, ControlEnvironment):  # The solver will say so.
            return None, {}
        shares = [_share(MaxShare, "--max-share", numbers, game) for numbers in self.max_share]
        shares += [_share(MinShare, "--min-share", numbers, game) for numbers in self.min_share]
        if shares:
            choices = [[MinEntropy(ratio), *shares] for ratio in self.min_entropy] or [shares]
            return choices[0], {"constraint": choices}
        if self.min_entropy:
            return MinEntropy(self.min_entropy[0]), {"constraint.ratio": list(self.min_entropy)}
        warnings.warn("nothing is constrained: see --min-entropy, --max-share and --min-share", stacklevel=1)
        return None, {}


def _share(kind: type, flag: str, numbers: tuple[float, ...], game: ControlEnvironment) -> Any:
    axes = game.grid.dimensions
    if len(numbers) != 1 + 2 * axes:
        raise ValueError(
            f"{flag} takes a share and two corners, {1 + 2 * axes} numbers here, got {len(numbers)}"
        )
    return kind(game.grid.district(numbers[1 : 1 + axes], numbers[1 + axes :]), numbers[0])  # type: ignore[arg-type]


@dataclasses.dataclass
class TripsFlags:
    """Demand from real trips, in place of the synthetic city."""

    path: Annotated[DisallowNone[tuple[Path, ...] | None], arg(name="trips", metavar="FILE ...")] = None
    """CSV or Parquet, or zips of them, with the coordinates or zones of pickups and drop-offs."""
    grid: Annotated[DisallowNone[int | None], arg(name="trips.grid", help_behavior_hint="(default: 25)")] = (
        None
    )
    """The number of cells along each side."""
    bounds: Annotated[
        tuple[float, float, float, float] | None, arg(name="trips.bounds", metavar="WEST SOUTH EAST NORTH")
    ] = None
    """The area to cover. By default it is a box around all but the stray points."""
    columns: Annotated[
        DisallowNone[tuple[int | str, ...] | None], arg(name="trips.columns", metavar="COLUMN ...")
    ] = None
    """Names, or positions from 0, of pickup longitude and latitude, drop-off longitude and latitude, and
    optionally pickup time. By default they are found by their usual names."""
    periods: Annotated[
        DisallowNone[int | None], arg(name="trips.periods", help_behavior_hint="(default: 1)")
    ] = None
    """Cut the day into this many parts, each with its own demand."""
    encoding: Annotated[
        DisallowNone[str | None], arg(name="trips.encoding", help_behavior_hint="(default: utf-8)")
    ] = None
    """The text encoding of a CSV file."""
    zones: Annotated[DisallowNone[Path | None], arg(name="trips.zones", metavar="FILE")] = None
    """A table of each zone's number, longitude and latitude, for trips that give only zones."""
    timezone: Annotated[DisallowNone[str | None], arg(name="trips.timezone", metavar="NAME")] = None
    """A time zone such as America/New_York. Epoch times and times with an offset are converted to it."""

    def read(self) -> Trips | None:
        options = {name: value for name, value in vars(self).items() if value is not None}
        if options and self.path is None:
            raise ValueError(f"--trips.{next(iter(options))} needs --trips FILE")
        return read_trips(**options) if options else None
