"""Mean-field games and safe mean-field control in pure JAX."""

from mfjax.runs.train import train
from mfjax.solvers.base import Result

__all__ = ["Result", "train"]
