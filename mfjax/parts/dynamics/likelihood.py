"""What an episode says about the weights w of a drift that is linear in them, near given weights.

Both kinds of data come out as least squares: ‖rows · (w − given) − errors‖², in units of their noise.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from mfjax.models.control import ControlEnvironment
from mfjax.operators.precision import matmul
from mfjax.parts.dynamics.features import waves
from mfjax.parts.dynamics.model import Moves

_WAVES = 32
"""A flow is compared with its forecast in this many waves for each axis."""


def of_moves(game: ControlEnvironment, moves: Moves, predicted: Array, trusted: Array) -> tuple[Array, Array]:
    """Each move's weight and error, both [D, M], if its mean displacement is `predicted` [D, M].

    Walls bend the landings near them. Those count only once the prediction is `trusted` to undo the bend.
    """
    grid, noise = game.grid, game.step_noise
    targets, landings = moves.positions.T + predicted, moves.landings.T
    if grid.periodic:
        return jnp.ones_like(targets), (landings - targets) - jnp.round(landings - targets)
    expected, spread = grid.landing_moments(targets, noise)
    by_wall = jnp.abs(landings - 0.5) > jnp.maximum(0.5 - 5 * noise, 0.15)
    # A move that a wall stopped says nothing of how far it would have gone.
    bent = trusted & (jnp.abs(targets - 0.5) <= 0.5)
    weights = jnp.where(bent, spread / noise**2, ~by_wall)
    return weights, jnp.where(bent, (landings - expected) * noise**2 / spread, landings - targets)


def of_step(
    game: ControlEnvironment, seen: Array, moved: Array, predicted: Array, roughness: Array, grain: Array
) -> tuple[Array, Array]:
    """The slopes [K, D, S] and the errors [K] of K independent measurements of one step of the flow.

    `seen` [S] became `moved` [S], where the displacements were `predicted` [D, S]. Each cell's displacement
    is taken to be off by `roughness`, which no weights can explain. Agents of mass `grain` add the noise
    of counting.
    """
    grid = game.grid
    probes = np.asarray(waves(grid, _WAVES * grid.dimensions))[1:]

    def measure(mass: Array, displacements: Array) -> tuple[Array, Array]:
        landed = grid.landing_law(mass, grid.centres + displacements.T, game.step_noise)
        return matmul(probes, landed), landed

    (by_mass, slopes), landed = jax.jacrev(measure, (0, 1), has_aux=True)(seen, predicted)
    slopes = slopes.reshape(len(probes), -1)
    covariance = matmul(slopes, slopes.T)
    # Waves that the displacements hardly move are no more exact than the longest one.
    least = np.pi**2 * jnp.sum(seen**2) + 0.03 * jnp.diag(covariance).mean()
    covariance = roughness**2 * (covariance + least * jnp.eye(len(probes)))
    # The law of total variance, less the part that the known starting cells explain.
    centred = probes - matmul(probes, landed)[:, None]
    counting = matmul(centred * landed, centred.T) - matmul(by_mass * seen, by_mass.T)
    covariance += grain * (counting + 0.01 * jnp.eye(len(probes)))
    errors = matmul(probes, moved - landed)
    whitened = solve_triangular(jnp.linalg.cholesky(covariance), jnp.c_[errors, slopes], lower=True)
    return whitened[:, 1:].reshape(len(probes), *predicted.shape), whitened[:, 0]
