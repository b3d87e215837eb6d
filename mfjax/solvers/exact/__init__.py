"""Solvers that keep the policy as a table and compute every expectation exactly."""

from mfjax.solvers.exact.best_response import (
    BoltzmannIteration,
    FictitiousPlay,
    FixedPoint,
    PolicyIteration,
    PriorDescent,
)
from mfjax.solvers.exact.clearing import MarketClearing
from mfjax.solvers.exact.extragradient import Extragradient
from mfjax.solvers.exact.gradient import ExploitabilityDescent
from mfjax.solvers.exact.interior import InteriorPoint
from mfjax.solvers.exact.logit_path import LogitPath
from mfjax.solvers.exact.mirror_descent import OMD, MunchausenOMD
from mfjax.solvers.exact.occupancy import MFOMO, OccupationMeasureInclusion
from mfjax.solvers.exact.social import SocialOptimum
