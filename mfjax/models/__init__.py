"""What an environment is: one agent's rules, with nothing that computes a crowd or solves for a policy."""

from mfjax.models.control import ControlEnvironment
from mfjax.models.environment import Environment
from mfjax.models.game import Game, MeanField
from mfjax.models.noise import CommonNoise, MarkovNoise
from mfjax.models.simulator import Simulator
