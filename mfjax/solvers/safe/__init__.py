"""Mean-field control under constraints on the distribution, with the dynamics known or learnt."""

from mfjax.parts.dynamics.ensemble import Ensemble
from mfjax.parts.dynamics.model import Model
from mfjax.parts.dynamics.regression import BayesianRegression
from mfjax.solvers.safe.planner import SafePlanner
from mfjax.solvers.safe.ucrl import SafeUCRL
