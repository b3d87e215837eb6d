"""From a file of taxi trips to the demand of the vehicles environment."""

from mfjax.trips.counting import Trips
from mfjax.trips.reading import read_trips
