"""Bayesian regression on generic features: the default model of the drift."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array
from jax.scipy.linalg import block_diag, solve_triangular

from mfjax.config import count, real
from mfjax.models.control import ControlEnvironment
from mfjax.operators.precision import matmul
from mfjax.parts.dynamics import likelihood
from mfjax.parts.dynamics.features import crowd_features
from mfjax.parts.dynamics.model import Episode, Model, Moves, Predictor
from mfjax.parts.dynamics.terms import Pieces, Prior, Terms, prior_of, weighed

_MEMORY = 0.97
"""Each episode, earlier data count this much less, so that the model fits best where the policy is now."""
_ATTEMPTS = 3
"""Gauss-Newton steps for an episode. The first episodes get more, as their forecasts are far off."""
_INDEPENDENT_STEPS = 4.0
"""A model errs in much the same way at every step, so a flow counts as at most this many."""
_MEASURED_STEPS = 32
"""For the same reason, at most this many steps of a flow are measured."""
_LEAST_ROUGHNESS = 0.03
"""In units of the noise."""

Drift = list[Array]
"""Weights [D, F] that are `Terms.arranged`."""


class Evidence(NamedTuple):
    """The log-likelihood of the weights w [D·F] is w·moment − w·gram·w / 2."""

    gram: Array
    moment: Array


class Posterior(struct.PyTreeNode):
    """Gaussian weights for all axes of the drift."""

    mean: Array
    """[D, F]."""
    root: Array
    """[D·F, D·F]: the weights are mean + z @ root, for standard normal z."""
    panel: Array
    """[members, D, F]: fixed draws of z @ root, whose spread estimates Σ."""
    scales: Array
    """[G]: the prior deviation of each group of features."""
    roughness: Array
    """How far a cell's displacement is from the mean's, by the last flow."""
    evidence: Evidence
    episodes: Array


class BayesianRegression(Model):
    """f(t, s, μ, a) = Σ_jb w_jb ψ_j(t, μ, a) φ_b(s), with a Gaussian posterior over the weights w.

    φ holds waves in position, and ψ the `Terms`. The data are the agents' moves and the flow itself. Each
    group of features has a prior scale, fitted by the evidence under a half-Cauchy prior: a group shrinks
    only as far as the data rule it out.
    """

    positions: int = count(default=36)
    """The most functions of the position that φ holds."""
    degree: int = count(default=5)
    """The highest degree of the Legendre polynomials in the action."""
    crowd_push: float = real(default=0.3, above=0)
    """How far the crowd is expected to push an agent over a whole episode, until data say otherwise."""
    crowd_gain: float = real(default=0.5, above=0)
    """By what share the crowd is expected to change what an action does, until data say otherwise."""
    widening: float = real(default=1.5, above=0)
    """Drifts are drawn this much wider than the posterior, so that a few draws find a cliff in its tail."""
    members: int = count(default=4)
    """The number of draws that estimate the model's deviation Σ, which an optimistic plan uses."""

    def init(self, game: ControlEnvironment, key: Array) -> Posterior:
        prior, axes = prior_of(self._terms(game)), game.grid.dimensions
        scales = jnp.where(prior.kinds == "action", 1, 0.3) / game.horizon
        root = jnp.diag(jnp.tile(scales @ prior.groups * prior.decay, axes))
        mean = jnp.zeros((axes, len(prior.decay)))
        panel = _deviations(root, key, self.members, axes)
        nothing = Evidence(jnp.zeros_like(root), mean.ravel())
        roughness = jnp.asarray(game.step_noise, float)
        return Posterior(mean, root, panel, scales, roughness, nothing, jnp.zeros((), int))

    def fit(self, game: ControlEnvironment, belief: Posterior, episode: Episode, key: Array) -> Posterior:
        prior, moves = prior_of(self._terms(game)), episode.moves(game.grid)
        earlier = optax.tree.scale(_MEMORY, belief.evidence)

        def refine(attempt: Array, belief: Posterior) -> Posterior:
            """A Gauss-Newton step on this episode's likelihood, then a step on the prior's scales."""
            evidence = optax.tree.add(earlier, self._weigh_moves(game, moves, belief.mean, attempt > 0))
            if episode.actions is not None:
                of_flow, roughness = self._weigh_flow(game, episode, belief)
                evidence, belief = optax.tree.add(evidence, of_flow), belief.replace(roughness=roughness)
            typical = self._typical(game, prior, belief.scales)
            mean, root, scales = _regress(evidence, belief.scales, typical, prior)
            return belief.replace(mean=mean, root=root, scales=scales, evidence=evidence)

        belief = jax.lax.fori_loop(0, jnp.where(belief.episodes < 3, 8, _ATTEMPTS), refine, belief)
        panel = _deviations(belief.root, key, self.members, game.grid.dimensions)
        return belief.replace(panel=panel, episodes=belief.episodes + 1)

    def predictor(self, game: ControlEnvironment, belief: Posterior) -> Predictor:
        mean, panel = map(self._terms(game).arranged, (belief.mean, belief.panel))

        def predict(t: Array, mu: Array, actions: Array) -> tuple[Array, Array]:
            deviations = self.displacements(game, panel, t, *jax.lax.stop_gradient((mu, actions)))
            return self.displacements(game, mean, t, mu, actions), jnp.sqrt(jnp.mean(deviations**2, axis=0))

        return predict

    def draw(self, game: ControlEnvironment, belief: Posterior, key: Array, count: int) -> Drift:
        """In opposite pairs, so that their average is the mean."""
        half = self.widening * _deviations(belief.root, key, (count + 1) // 2, game.grid.dimensions)
        return self._terms(game).arranged(belief.mean + jnp.concatenate([half, -half])[:count])

    def displacements(
        self, game: ControlEnvironment, drawn: Drift, t: Array, mu: Array, actions: Array
    ) -> Array:
        return weighed(drawn, self._pieces(game, t, crowd_features(game.grid, mu), actions)).mT

    def _pieces(
        self, game: ControlEnvironment, t: Array, crowd: Array, actions: Array, positions: Array | None = None
    ) -> Pieces:
        """For `crowd` [C, M] and `actions` [M, A] at `positions` [M, D] or else at the centres."""
        return self._terms(game).pieces(t, crowd, (actions / game.action_limit).T, positions)

    def _weigh_moves(self, game: ControlEnvironment, moves: Moves, mean: Array, trusted: Array) -> Evidence:
        pieces = self._pieces(game, moves.times, moves.crowd.T, moves.actions, moves.positions)
        features = self._terms(game).features(pieces)
        predicted = matmul(mean, features)
        weights, errors = likelihood.of_moves(game, moves, predicted, trusted)
        # What the features cannot explain counts as noise, and so widens the posterior.
        unexplained = trusted * jnp.sum(weights * errors**2) / jnp.maximum(jnp.sum(weights > 0), 1)
        weights /= jnp.maximum(game.step_noise**2, unexplained)
        return Evidence(
            block_diag(*matmul(features * weights[:, None], features.T)),
            matmul(weights * (predicted + errors), features.T).ravel(),
        )

    def _weigh_flow(
        self, game: ControlEnvironment, episode: Episode, belief: Posterior
    ) -> tuple[Evidence, Array]:
        """The flow's evidence, and a better estimate of the roughness."""
        times = _measured_times(game.horizon, belief.episodes)

        def measure(step: tuple[Array, ...]) -> tuple[Array, Array]:
            t, seen, actions, moved = step
            features = self._terms(game).features(
                self._pieces(game, t, crowd_features(game.grid, seen), actions)
            )
            predicted = matmul(belief.mean, features)
            slopes, errors = likelihood.of_step(game, seen, moved, predicted, belief.roughness, episode.grain)
            return matmul(slopes, features.T), errors

        steps = jnp.arange(game.horizon), episode.seen, episode.actions, episode.observed.flow[1:]
        rows, errors = jax.lax.map(measure, jax.tree.map(lambda part: part[times], steps))
        rows, errors = rows.reshape(errors.size, -1), errors.ravel()
        misfit = jnp.mean(errors**2)
        weight = jnp.minimum(_INDEPENDENT_STEPS / len(times), 1) / jnp.maximum(misfit, 1)
        aims = matmul(rows, belief.mean.ravel()) + errors
        evidence = Evidence(
            weight * matmul(rows.T, rows),
            weight * matmul(aims, rows),
        )
        return evidence, jnp.clip(belief.roughness * jnp.sqrt(misfit), _LEAST_ROUGHNESS * game.step_noise, 1)

    def _terms(self, game: ControlEnvironment) -> Terms:
        return Terms(game.grid, game.horizon, len(game.action_limit), self.positions, self.degree)

    def _typical(self, game: ControlEnvironment, prior: Prior, scales: Array) -> Array:
        """[G]: the median of the half-Cauchy prior on each group's scale.

        Probing tests an action from the first episode on, so its effect can be large. A crowd
        not yet seen has been tested by nothing, and its effect rests on the prior alone.
        """
        gain = jnp.linalg.norm(scales[np.isin(prior.kinds, ("action", "bend"))])
        by_kind = {
            "push": 1 / game.horizon,
            "action": 0.3,
            "bend": 0.5 * gain,
            "crowd": self.crowd_push / game.horizon,
            "crowd × action": self.crowd_gain * gain,
        }
        return jnp.array([by_kind[kind] for kind in prior.kinds])


def _measured_times(horizon: int, episodes: Array) -> Array:
    """Evenly spread. They shift with each episode, so that every step has its turn."""
    stride = -(-horizon // _MEASURED_STEPS)
    return (stride * jnp.arange(-(-horizon // stride)) + episodes % stride) % horizon


def _regress(evidence: Evidence, scales: Array, typical: Array, prior: Prior) -> tuple[Array, Array, Array]:
    """The posterior's mean and root at these `scales`, and better scales by MacKay's update.

    For a group with γ well-determined weights m, under a half-Cauchy prior of median τ₀, the scale's fixed
    point is τ² = (|m|² + τ²) / (γ + 2τ² / (τ² + τ₀²)). With no data that is τ₀.
    """
    axes = len(evidence.moment) // len(prior.decay)
    groups = np.tile(prior.groups, axes)
    deviation = scales @ groups * np.tile(prior.decay, axes)
    identity = jnp.eye(len(deviation))
    precision = identity + evidence.gram * deviation * deviation[:, None]
    root = solve_triangular(_cholesky(precision), identity, lower=True)
    projected = matmul(root, evidence.moment * deviation)
    whitened = matmul(projected, root)
    size = scales**2 * (groups @ whitened**2)
    determined = groups @ (1 - jnp.sum(root**2, axis=0))
    pull = 2 * scales**2 / (scales**2 + typical**2)
    better = jnp.sqrt((size + scales**2) / (jnp.maximum(determined, 1e-3) + pull))
    return (whitened * deviation).reshape(axes, -1), root * deviation, better


def _cholesky(matrix: Array) -> Array:
    """With the least relative jitter that keeps it finite: rounding can spoil a nearly singular matrix."""

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        _, jitter = carry
        return jnp.linalg.cholesky(matrix * (1 + jitter * jnp.eye(len(matrix)))), 10 * jitter

    def failed(carry: tuple[Array, Array]) -> Array:
        factor, jitter = carry
        return jnp.isnan(factor[-1, -1]) & (jitter < 1)

    least = jnp.asarray(30 * jnp.finfo(matrix.dtype).eps)
    return jax.lax.while_loop(failed, attempt, (jnp.full_like(matrix, jnp.nan), least))[0]


def _deviations(root: Array, key: Array, count: int, axes: int) -> Array:
    """[count, D, F]: draws of the weights less their mean."""
    normal = jax.random.normal(key, (count, len(root)))
    return matmul(normal, root).reshape(count, axes, -1)
