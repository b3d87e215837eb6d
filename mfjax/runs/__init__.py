"""The driver: the only layer that touches the host or the disk."""

from mfjax.runs.devices import use_all_cores
from mfjax.runs.loading import load
from mfjax.runs.results import Runs
from mfjax.runs.saving import save
from mfjax.runs.sweep import sweep
