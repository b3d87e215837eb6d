"""Solvers that answer the last flow with a greedy or soft response."""

import jax.numpy as jnp
from jax import Array

from mfjax.config import count, real
from mfjax.meanfield import exact
from mfjax.numerics import log_boltzmann, mask
from mfjax.solvers.exact.base import ExactSolver, ExactState


class Responder(ExactSolver):
    temperature: float = real(default=0.0, low=0)
    """The response is softmax(Q/temperature). At 0 it is greedy, and tied actions share the mass."""

    def respond(self, q: Array) -> Array:
        return jnp.exp(log_boltzmann(mask(q, self.game.legal_table()), self.temperature, -2))

    def blend(self, state: ExactState, response: Array, weight: Array | float) -> ExactState:
        """The policy whose occupancy is 1 − weight of the current one's and `weight` of the response's."""
        response_flow = exact.forward(self.game, response)
        occupancy = (1 - weight) * state.flow[:-1, :, None] * state.policy
        occupancy += weight * response_flow[:-1, :, None] * response
        return self.adopt(
            self.policy_of(occupancy, jnp.where(weight == 1, response, self.game.legal_table()))
        )


class FictitiousPlay(Responder):
    """Fictitious play (Perrin et al., NeurIPS 2020), the exact twin of D-AFP.

    π^k is the occupancy-weighted mean of the uniform policy and the k responses so far.
    """

    def update(self, state: ExactState, iteration: Array) -> ExactState:
        return self.blend(state, self.respond(self.optimal_q(state)), 1 / (iteration + 1))


class FixedPoint(Responder):
    """Fixed-point iteration, the exact twin of D-FP: π^k is the response to Q* against μ^{k−1}."""

    damping: float = real(default=0.0, low=0, high=1)
    """The share of the crowd that keeps its previous behaviour."""

    def update(self, state: ExactState, iteration: Array) -> ExactState:
        return self.blend(state, self.respond(self.optimal_q(state)), 1 - self.damping)


class PolicyIteration(Responder):
    """Policy iteration, the exact twin of D-PI: π^k is the response to Q^{π^{k−1}} against μ^{k−1}."""

    def update(self, state: ExactState, iteration: Array) -> ExactState:
        return self.adopt(self.respond(self.policy_q(state)))


class BoltzmannIteration(Responder):
    """Boltzmann iteration (Cui and Koeppl, AISTATS 2021), the exact twin of D-BI: π^k ∝ exp(Q*/η)."""

    temperature: float = real(default=1.0, above=0)
    """η, the temperature of the softmax. A lower one is closer to a best response."""

    def update(self, state: ExactState, iteration: Array) -> ExactState:
        return self.adopt(self.respond(self.optimal_q(state)))


class PriorDescent(BoltzmannIteration):
    """Prior descent (Cui and Koeppl, AISTATS 2021): π^k ∝ prior · exp(Q*/η), and now and then prior ← π^k."""

    period: int = count(default=10)
    """The prior is renewed after iteration k when this divides k + 1, as in MFGLib."""

    def first_memory(self, start: ExactState) -> Array:
        return self.logits_of(start.policy)

    def update(self, state: ExactState, iteration: Array) -> ExactState:
        logits = log_boltzmann(state.memory + self.optimal_q(state) / self.temperature, 1.0, -2)
        return self.adopt(
            jnp.exp(logits), jnp.where((iteration + 1) % self.period == 0, logits, state.memory)
        )
