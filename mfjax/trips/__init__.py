"""From a file of taxi trips to the demand of the vehicles environment."""

from mfjax.trips.counting import Trips, read_trips

__all__ = ["Trips", "read_trips"]
