"""Solvers that learn a network from sampled transitions (Laurière et al., ICML 2022)."""

from mfjax.parts.networks import MLP
from mfjax.solvers.deep.baselines import DBI, DFP, DPI
from mfjax.solvers.deep.dafp import DAFP
from mfjax.solvers.deep.dmomd import DMOMD
