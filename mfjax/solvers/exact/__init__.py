"""Solvers that keep the policy as a table and compute every expectation exactly."""

from mfjax.solvers.exact.best_response import BoltzmannIteration, FictitiousPlay, FixedPoint, PolicyIteration
from mfjax.solvers.exact.mirror_descent import OMD, MunchausenOMD

__all__ = ["OMD", "BoltzmannIteration", "FictitiousPlay", "FixedPoint", "MunchausenOMD", "PolicyIteration"]
