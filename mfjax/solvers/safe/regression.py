"""Bayesian regression on generic features: the default model of the drift."""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array
from jax.scipy.linalg import solve_triangular

from mfjax.config import count, real
from mfjax.control.environment import Environment
from mfjax.solvers.safe.features import crowd_features, position_basis
from mfjax.solvers.safe.model import Experience, Model, Predictor


class Posterior(struct.PyTreeNode):
    """Gaussian weights for each axis of the drift."""

    mean: Array
    """[D, F]."""
    root: Array
    """[D, F, F]: the weights are mean + z @ root, for standard normal z."""
    panel: Array
    """[members, D, F]: fixed draws of z @ root, whose spread estimates Σ."""
    scales: Array
    """[G]: the prior deviation of each group of features."""
    variance: Array
    """Of what the mean leaves unexplained, and at least the noise's."""


class _Statistics(NamedTuple):
    gram: Array
    """[D, F, F]."""
    moment: Array
    """[D, F]."""
    squared_error: Array
    observations: Array


class _Prior(NamedTuple):
    groups: np.ndarray
    """[G, F]: which group a feature is in."""
    decay: np.ndarray
    """[F]: a weight's prior deviation, relative to its group's scale."""
    kinds: np.ndarray
    """[G]: the kind of term in each group."""


class BayesianRegression(Model):
    """f(s, μ, a) = Σ_jb w_jb ψ_j(μ, a) φ_b(s), with a Gaussian posterior over the weights w.

    φ is a smooth basis in position. ψ holds polynomials in the action, and the crowd's features alone and
    times the action. The prior has mean zero and favours low degrees. Each group of features has a scale,
    fitted by the evidence under a half-Cauchy prior: a group shrinks only as far as the data rule it out.
    """

    positions: int = count(default=15)
    """The most functions in φ."""
    degree: int = count(default=5)
    """The highest power of the action."""
    crowd_push: float = real(default=0.3, above=0)
    """How far the crowd is expected to push an agent over a whole episode, until data say otherwise."""
    crowd_gain: float = real(default=0.5, above=0)
    """By what share the crowd is expected to change what an action does, until data say otherwise."""
    widening: float = real(default=1.5, above=0)
    """Drifts are drawn this much wider than the posterior, so that a few draws find a cliff in its tail."""
    members: int = count(default=4)
    """Draws that estimate Σ for the hallucinated control."""

    def init(self, game: Environment, key: Array) -> Posterior:
        prior = self._prior(game)
        scales = jnp.full(len(prior.kinds), 1 / game.horizon, float)
        root = jnp.stack([jnp.diag(scales @ prior.groups * prior.decay)] * game.grid.dimensions)
        panel, variance = _deviations(root, key, self.members), jnp.asarray(game.step_noise**2, float)
        return Posterior(jnp.zeros(root.shape[:2]), root, panel, scales, variance)

    def fit(
        self, game: Environment, belief: Posterior, data: Experience, episodes: Array, key: Array
    ) -> Posterior:
        prior = self._prior(game)

        def refine(attempt: Array, belief: Posterior) -> Posterior:
            """A Gauss-Newton step on the likelihood of the landings, then a step on the evidence."""

            def add(episode: Array, total: _Statistics) -> _Statistics:
                moves = jax.tree.map(lambda leaf: leaf[episode], data)
                return optax.tree.add(total, self._statistics(game, moves, belief.mean, attempt > 0))

            shapes = _Statistics(belief.root, belief.mean, belief.variance, belief.variance)
            gram, moment, squared_error, seen = jax.lax.fori_loop(
                0, episodes, add, optax.tree.zeros_like(shapes)
            )
            # What the features cannot explain counts as noise, and so widens the posterior.
            variance = jnp.maximum(game.step_noise**2, squared_error / jnp.maximum(seen, 1))
            variance = jnp.where(attempt > 0, variance, belief.variance)
            typical = self._typical(game, prior, belief.scales)
            mean, root, scales = _regress(gram / variance, moment / variance, belief.scales, typical, prior)
            return Posterior(mean, root, belief.panel, scales, variance)

        attempts = 3 if game.grid.periodic else 8  # Walls make the likelihood nonlinear.
        belief = jax.lax.fori_loop(0, attempts, refine, belief)
        return belief.replace(panel=_deviations(belief.root, key, self.members))

    def predictor(self, game: Environment, belief: Posterior) -> Predictor:
        def predict(mu: Array, actions: Array) -> tuple[Array, Array]:
            deviations = self.displacements(game, belief.panel, *jax.lax.stop_gradient((mu, actions)))
            mean = self.displacements(game, belief.mean, mu, actions)
            return mean, jnp.sqrt(jnp.mean(deviations**2, axis=0))

        return predict

    def draw(self, game: Environment, belief: Posterior, key: Array, count: int) -> Array:
        return belief.mean + self.widening * _deviations(belief.root, key, count)

    def displacements(self, game: Environment, drawn: Array, mu: Array, actions: Array) -> Array:
        basis, _ = position_basis(game.grid, self.positions)
        terms = self._terms(game, crowd_features(game.grid, mu), actions)
        weights = drawn.reshape(*drawn.shape[:-1], len(terms), len(basis)).mT
        coefficients = jnp.matmul(weights, terms, precision="highest")
        return jnp.einsum("...dbs,bs->...sd", coefficients, basis, precision="highest")

    def _statistics(self, game: Environment, moves: Experience, mean: Array, trusted: Array) -> _Statistics:
        """Weighted least squares for the landings, linearised at the weights `mean`.

        Walls bend the landings near them. Those count only once `mean` is `trusted` to undo the bend.
        """
        grid, noise = game.grid, game.step_noise
        basis = jnp.asarray(position_basis(grid, self.positions)[0])[:, moves.cells]
        features = jax.lax.collapse(self._terms(game, moves.crowd.T, moves.actions)[:, None] * basis, 0, 2)
        predicted = jnp.matmul(mean, features, precision="highest")
        targets, landings = jnp.asarray(grid.centres)[moves.cells].T + predicted, moves.landings.T

        expected, spread = grid.landing_moments(targets, noise)
        by_wall = (not grid.periodic) & (jnp.abs(landings - 0.5) > jnp.maximum(0.5 - 5 * noise, 0.15))
        # A move that a wall stopped says nothing of how far it would have gone.
        bent = trusted & (jnp.abs(targets - 0.5) <= 0.5)
        weights = jnp.where(bent, spread / noise**2, ~by_wall)
        errors = jnp.where(bent, (landings - expected) * noise**2 / spread, landings - targets)
        return _Statistics(
            gram=jnp.matmul(features * weights[:, None], features.T, precision="highest"),
            moment=jnp.matmul(weights * (predicted + errors), features.T, precision="highest"),
            squared_error=jnp.sum(weights * errors**2),
            observations=jnp.sum(weights > 0, dtype=float),
        )

    def _terms(self, game: Environment, crowd: Array, actions: Array) -> Array:
        """[J, M]: ψ, for `crowd` [C, M] and `actions` [M, A]."""
        a = (actions / game.action_limit).T
        legendre = [jnp.ones_like(a), a]
        for n in range(1, self.degree):
            legendre.append(((2 * n + 1) * a * legendre[n] - n * legendre[n - 1]) / (n + 1))
        pairs = [(x * y)[None] for x, y in itertools.combinations(a, 2)]
        return jnp.concatenate([legendre[0][:1], *legendre[1:], *pairs, crowd, *(x * crowd for x in a)])

    def _prior(self, game: Environment) -> _Prior:
        """In the order of `_terms`. A group is a kind of term, with or without a dependence on position."""
        actions = len(game.action_limit)
        crowd = len(jax.eval_shape(lambda: crowd_features(game.grid, game.start())))
        terms = [("constant", 1.0)] + [("linear", 1.0)] * actions
        terms += [("curved", 1 / (n - 1)) for n in range(2, self.degree + 1) for _ in range(actions)]
        terms += [("curved", 1.0)] * math.comb(actions, 2)
        terms += [("crowd", crowd**-0.5)] * crowd + [("crowd × action", crowd**-0.5)] * (crowd * actions)
        _, degrees = position_basis(game.grid, self.positions)
        smoothness = 1 / np.where(degrees > 0, degrees * np.sum(degrees == 1) ** 0.5, 1)
        labels = [(kind, degree > 0) for kind, _ in terms for degree in degrees]
        groups = list(dict.fromkeys(labels))
        return _Prior(
            groups=np.array([[label == group for label in labels] for group in groups], float),
            decay=np.outer([decay for _, decay in terms], smoothness).ravel(),
            kinds=np.array([kind for kind, _ in groups]),
        )

    def _typical(self, game: Environment, prior: _Prior, scales: Array) -> Array:
        """[G]: the median of the half-Cauchy prior on each group's scale.

        Probing tests the terms without the crowd from the first episode on, so theirs can be the whole
        domain. A crowd not yet seen has been tested by nothing, and its effect rests on the prior alone.
        """
        gain = jnp.linalg.norm(scales[prior.kinds == "linear"])
        push = jnp.where(prior.kinds == "crowd", self.crowd_push / game.horizon, 1.0)
        return jnp.where(prior.kinds == "crowd × action", self.crowd_gain * gain, push)


def _regress(
    gram: Array, moment: Array, scales: Array, typical: Array, prior: _Prior
) -> tuple[Array, Array, Array]:
    """The posterior's mean and root at these `scales`, and better scales by MacKay's update.

    For a group with γ well-determined weights m, under a half-Cauchy prior of median τ₀, the scale's fixed
    point is τ² = (|m|² + τ²) / (γ + 2τ² / (τ² + τ₀²)). With no data that is τ₀.
    """
    deviation = scales @ prior.groups * prior.decay
    identity = jnp.broadcast_to(jnp.eye(len(deviation)), gram.shape)
    precision = identity + gram * deviation * deviation[:, None]
    # The relative jitter keeps the factorisation of a nearly singular matrix finite.
    precision *= 1 + 30 * jnp.finfo(gram.dtype).eps * identity
    root = solve_triangular(jnp.linalg.cholesky(precision), identity, lower=True)
    projected = jnp.einsum("dgf,df->dg", root, moment * deviation, precision="highest")
    whitened = jnp.einsum("dgf,dg->df", root, projected, precision="highest")
    size = scales**2 * (prior.groups @ jnp.sum(whitened**2, axis=0))
    determined = prior.groups @ jnp.sum(1 - jnp.sum(root**2, axis=1), axis=0)
    pull = 2 * scales**2 / (scales**2 + typical**2)
    better = jnp.sqrt((size + scales**2) / (jnp.maximum(determined, 1e-3) + pull))
    return whitened * deviation, root * deviation, better


def _deviations(root: Array, key: Array, count: int) -> Array:
    """[count, D, F]: draws of the weights less their mean."""
    normal = jax.random.normal(key, (len(root), count, root.shape[1]))
    return jnp.matmul(normal, root, precision="highest").swapaxes(0, 1)
