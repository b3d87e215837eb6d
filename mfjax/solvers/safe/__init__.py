"""Mean-field control under constraints on the distribution, with the dynamics known or learnt."""

from mfjax.solvers.safe.ensemble import Ensemble
from mfjax.solvers.safe.model import Model
from mfjax.solvers.safe.planner import SafePlanner
from mfjax.solvers.safe.regression import BayesianRegression
from mfjax.solvers.safe.ucrl import SafeUCRL

__all__ = ["BayesianRegression", "Ensemble", "Model", "SafePlanner", "SafeUCRL"]
