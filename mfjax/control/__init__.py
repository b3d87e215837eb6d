"""Continuous-state environments for mean-field control, and constraints on their distribution."""

from mfjax.control.constraints import Constraint, MaxShare, MinEntropy, MinShare
from mfjax.control.demand import Demand, synthetic_city
from mfjax.control.environment import CustomEnvironment, Environment
from mfjax.control.grid import Grid
from mfjax.control.rollout import propagate, sample_agents
from mfjax.control.swarm import Swarm
from mfjax.control.vehicles import Vehicles

ENVIRONMENTS: dict[str, type[Environment]] = {"swarm": Swarm, "vehicles": Vehicles}

__all__ = [
    "Constraint",
    "CustomEnvironment",
    "Demand",
    "Environment",
    "Grid",
    "MaxShare",
    "MinEntropy",
    "MinShare",
    "Swarm",
    "Vehicles",
    "propagate",
    "sample_agents",
    "synthetic_city",
]
