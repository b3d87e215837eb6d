"""The built-in environments, one to a file."""

from mfjax.games.aiyagari import Aiyagari
from mfjax.games.beach_bar import BeachBar
from mfjax.games.beach_bar_mfax import BeachBarMFAX
from mfjax.games.building_evacuation import BuildingEvacuation
from mfjax.games.chain import LasryLionsChain, MultipleEquilibria, NoInteraction
from mfjax.games.chasing import Chasing
from mfjax.games.congestion import Congestion
from mfjax.games.continuous_linear_quadratic import ContinuousLinearQuadratic
from mfjax.games.contraction import Contraction
from mfjax.games.crowd_1d import Crowd1D
from mfjax.games.crowd_2d import Crowd2D
from mfjax.games.crowd_avoidance import CrowdAvoidance
from mfjax.games.crowd_motion import CrowdMotion
from mfjax.games.equilibrium_price import EquilibriumPrice
from mfjax.games.flocking import Flocking
from mfjax.games.four_rooms import FourRooms
from mfjax.games.four_rooms_obstacles import FourRoomsObstacles
from mfjax.games.garnet import Garnet
from mfjax.games.kinetic_congestion import KineticCongestion
from mfjax.games.krusell_smith import KrusellSmith
from mfjax.games.linear_quadratic import LinearQuadratic, LinearQuadraticMFGLib
from mfjax.games.linear_quadratic_mfax import LinearQuadraticMFAX
from mfjax.games.mf_garnet import MFGarnet
from mfjax.games.normal_form import LeftRight, NormalForm, RockPaperScissors, RockPaperScissorsBenchMFG
from mfjax.games.optimal_execution import OptimalExecution
from mfjax.games.periodic_aversion import PeriodicAversion
from mfjax.games.random_linear import RandomLinear
from mfjax.games.routing import Routing
from mfjax.games.sir import SIR
from mfjax.games.sis import SIS, SISEpidemic
from mfjax.games.swarm import Swarm
from mfjax.games.systemic_risk import SystemicRisk
from mfjax.games.treasure_hunting import TreasureHunting
from mfjax.games.vehicles import Vehicles
from mfjax.models import Environment

GAMES: dict[str, type[Environment]] = {
    "sis": SIS,
    "linear_quadratic": LinearQuadratic,
    "four_rooms": FourRooms,
    "congestion": Congestion,
    "chasing": Chasing,
    "crowd_1d": Crowd1D,
    "crowd_2d": Crowd2D,
    "crowd_avoidance": CrowdAvoidance,
    "periodic_aversion": PeriodicAversion,
    "garnet": Garnet,
    "routing": Routing,
    "normal_form": NormalForm,
    "left_right": LeftRight,
    "rock_paper_scissors": RockPaperScissors,
    "beach_bar": BeachBar,
    "building_evacuation": BuildingEvacuation,
    "treasure_hunting": TreasureHunting,
    "equilibrium_price": EquilibriumPrice,
    "crowd_motion": CrowdMotion,
    "random_linear": RandomLinear,
    "linear_quadratic_mfglib": LinearQuadraticMFGLib,
    "no_interaction_game": NoInteraction,
    "lasry_lions_chain": LasryLionsChain,
    "multiple_equilibria": MultipleEquilibria,
    "contraction_game": Contraction,
    "rock_paper_scissors_bench_mfg": RockPaperScissorsBenchMFG,
    "sis_epidemic": SISEpidemic,
    "kinetic_congestion": KineticCongestion,
    "four_rooms_obstacles": FourRoomsObstacles,
    "mf_garnet": MFGarnet,
    "aiyagari": Aiyagari,
    "linear_quadratic_mfax": LinearQuadraticMFAX,
    "beach_bar_mfax": BeachBarMFAX,
    "krusell_smith": KrusellSmith,
    "continuous_linear_quadratic": ContinuousLinearQuadratic,
    "flocking": Flocking,
    "sir": SIR,
    "systemic_risk": SystemicRisk,
    "optimal_execution": OptimalExecution,
}
CONTROL_ENVIRONMENTS: dict[str, type[Environment]] = {"swarm": Swarm, "vehicles": Vehicles}
