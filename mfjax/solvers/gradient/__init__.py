"""Solvers that climb one agent's return, or welfare, in the parameters of a policy."""

from mfjax.solvers.gradient.policy_gradient import PolicyGradient
from mfjax.solvers.gradient.ppo import PPO
