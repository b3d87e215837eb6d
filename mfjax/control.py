"""The public names of mean-field control: its environments, constraints and rollouts."""

from mfjax.games.demand import Demand, synthetic_city
from mfjax.games.swarm import Swarm
from mfjax.games.vehicles import Vehicles
from mfjax.meanfield.control import propagate, sample_agents
from mfjax.models.constraints import Constraint, MaxShare, MinEntropy, MinShare
from mfjax.models.control import ControlEnvironment, CustomEnvironment
from mfjax.operators.cells import Grid
