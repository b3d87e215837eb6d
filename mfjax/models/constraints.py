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
    """A constraint whose level is a leaf, so that it can be vmapped. A plain function serves otherwise."""

    @abc.abstractmethod
    def __call__(self, mu: Array) -> Array:
        """h(μ) for `mu` [S] or [P, S]: one number, or one for each of several conditions."""


class MinEntropy(Constraint):
    """h(μ) = H(μ) − ratio · log S: the population keeps this share of the largest possible entropy."""

    ratio: float = real(low=0, high=1)

    def __call__(self, mu: Array) -> Array:
        return entropy(mu) - self.ratio * math.log(mu.shape[-1])


class _DistrictShare(Constraint):
    district: Any = array()
    """A mask over the cells, [S] or [y, x]. Several stacked in front are each constrained."""
    share: float = real(low=0, high=1)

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
    """h(μ) = share − μ(district): at most this share of the population is in the district."""

    def __call__(self, mu: Array) -> Array:
        return self.share - self._shares(mu)


class MinShare(_DistrictShare):
    """h(μ) = μ(district) − share: at least this share of the population is in the district."""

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
