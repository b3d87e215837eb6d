"""Constraints h(μ) ≥ 0 on the population's distribution."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import Config, array, checked_field, is_traced, real, rule


def entropy(mu: Array) -> Array:
    """H(μ) = −Σ μ_k log μ_k over the last axis, with a finite gradient at empty cells."""
    return -jnp.sum(mu * jnp.log(jnp.maximum(mu, 1e-30)), axis=-1)


class Constraint(Config, abc.ABC):
    """A function h of the population's distribution μ, which must stay at or above 0.

    A subclass gives `__call__`. Its real fields are leaves, so that a level can be swept with `vmap`. Where
    that is not needed, a plain function serves as a constraint too.
    """

    @abc.abstractmethod
    def __call__(self, mu: Array) -> Array:
        """Measure how far a distribution is from the limit.

        Args:
            mu: The distribution, [S] or [P, S].

        Returns:
            One number, or one for each of several conditions. It is negative beyond the limit.
        """


class MinEntropy(Constraint):
    """Keep the population spread out: h(μ) = H(μ) − ratio · log S, where H is the entropy."""

    ratio: float = real(low=0, high=1)
    """The share of the largest possible entropy, log S, that the population must keep."""

    def __call__(self, mu: Array) -> Array:
        return entropy(mu) - self.ratio * math.log(mu.shape[-1])


class _DistrictShare(Constraint):
    district: Any = array()
    """A mask over the cells, [S] or [y, x]. Several stacked in front are each constrained."""
    share: float = real(low=0, high=1)
    """The limit on the share of the population that is in the district, from 0 to 1."""

    def validate(self) -> None:
        if not is_traced(self.district):
            is_mask = self.district.ndim and self.district.min() >= 0 and 0 < self.district.max() <= 1
            self.require(is_mask, "district must be a mask over the cells, true on at least one")

    def _shares(self, mu: Array) -> Array:
        shape = self.district.shape
        fits = mu.shape[-1] in (shape[-1], math.prod(shape[-2:]))
        self.require(fits, f"district must be a mask over the {mu.shape[-1]} cells, got shape {shape}")
        return jnp.sum(self.district.reshape(-1, mu.shape[-1]) * mu[..., None, :], axis=-1)


class MaxShare(_DistrictShare):
    """Keep at most a share of the population in a district: h(μ) = share − μ(district)."""

    def __call__(self, mu: Array) -> Array:
        return self.share - self._shares(mu)


class MinShare(_DistrictShare):
    """Keep at least a share of the population in a district: h(μ) = μ(district) − share."""

    def __call__(self, mu: Array) -> Array:
        return self._shares(mu) - self.share


class _Function(Constraint):
    h: Callable[[Array], Array] = rule()

    def __call__(self, mu: Array) -> Array:
        return jnp.asarray(self.h(mu))


class _AllOf(Constraint):
    parts: tuple[Constraint, ...]

    def __call__(self, mu: Array) -> Array:
        return jnp.concatenate([part(mu).ravel() for part in self.parts])

    def require_scalars(self) -> None:
        for part in self.parts:
            part.require_scalars()


def constraints() -> Any:
    """An optional field that takes whatever `as_constraint` does. A subtree."""
    return checked_field(None, "subtree", "a constraint", as_constraint)


def as_constraint(given: Callable | Sequence[Callable]) -> Constraint:
    """One pytree from a constraint, a plain function h(μ), or a list of either."""
    if isinstance(given, Constraint):
        return given
    if isinstance(given, list | tuple) and given:
        return _AllOf(tuple(map(as_constraint, given)))
    if callable(given) and not isinstance(given, type):
        return _Function(given)
    raise ValueError(
        f"constraint must be a function h(mu) such as MinEntropy(0.9), a list of them or None, got {given!r}"
    )


def require_graded(constraint: Constraint, shape: tuple[int, ...]) -> None:
    """Refuse an h that only says yes or no. It gives no warning of a violation, and 0 would count as kept."""
    for part in constraint.parts if isinstance(constraint, _AllOf) else (constraint,):
        if isinstance(part, _AllOf):
            require_graded(part, shape)
        elif not isinstance(part, MinEntropy | _DistrictShare) and _is_flat(part, shape):
            raise ValueError(
                "constraint must return how far the limit is, a real number that is negative beyond it, and "
                "not a truth value or a count: write `0.1 - mu.max()` for `mu.max() <= 0.1`"
            )


def _is_flat(h: Constraint, shape: tuple[int, ...]) -> bool:
    """Whether an entry of h has no slope on any sample of distributions, from even to concentrated."""
    with jax.ensure_compile_time_eval():
        values, slopes = _values_and_slopes(h, *np.random.default_rng(0).normal(size=(2, 24, *shape)))
    if is_traced(values):  # A plain function may close over a traced level.
        return False
    values, flat = np.asarray(values), ~np.asarray(slopes).any(axis=0)
    # A constant entry, as for a cell that a mask leaves out, is harmless beside others.
    return bool(flat.all() or (flat & (np.ptp(values, axis=0) > 0)).any())


@jax.jit
def _values_and_slopes(h: Constraint, logits: Array, directions: Array) -> tuple[Array, Array]:
    def at(scale: Array, logit: Array, direction: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda x: h(jax.nn.softmax(x)).ravel().astype(float), (scale * logit,), (direction,))

    return jax.vmap(at)(jnp.geomspace(0.01, 30, len(logits)), logits, directions)
