"""An interval around exploitability, where the noise has too many histories to list.

The upper end is an information relaxation (Brown, Smith and Sun, Operations Research, 2010). For any
estimate W of the best values, let Q̄ = E[r + γ P W | the past]. Along a drawn path of noise,

    U_t = max_a [Q̄_t + γ P_t (U_{t+1} − W_{t+1})]

is what a responder earns who foresees the path, but pays back each surprise in W. One who knows only the past
pays nothing on average, so E U_0 bounds its value from above. With the action that is best in Q̄ in place of
the maximum, the same recursion scores a response that knows only the past, and with π it scores the policy.
A poor W widens the interval and never moves it off the truth.
"""

from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mfjax.meanfield import rules
from mfjax.meanfield.histories import branches
from mfjax.meanfield.paths import course, table_of
from mfjax.meanfield.policies import Policy
from mfjax.meanfield.tree import expected_q, landings
from mfjax.models import Game, MarkovNoise
from mfjax.numerics import largest, mask, total

_ERRORS = 3
"""Standard errors that widen each end."""
_DRAWS = 16
"""The number of draws of the next noise, where its values cannot be listed."""


class Estimate(NamedTuple):
    """What samples tell of an exploitability. `approximate_exploitability` returns it."""

    lower_bound: Array
    """What a trained response is known to gain: never below 0, and perhaps well below the truth."""
    standard_error: Array
    """The standard error of the estimate. Where both bounds are estimated, it is the larger of theirs."""
    upper_bound: Array
    """What the exploitability is known not to exceed. It is infinite where states cannot be listed."""

    @classmethod
    def of(cls, gains: Array) -> "Estimate":
        """From what a response `gains` [N] in each of many samples."""
        error = gains.std(ddof=1) / len(gains) ** 0.5
        return cls(jnp.maximum(gains.mean() - _ERRORS * error, 0), error, jnp.full_like(error, jnp.inf))


class _Values(NamedTuple):
    """W(μ, z), a sum of Gaussian bumps around some of the situations that it was fitted to."""

    centres: tuple[Array, Array]
    """[C, P·S] and [C, features of z]."""
    scales: tuple[Array, Array]
    weights: Array
    """[C, P, S]."""

    def bumps(self, laws: Array, seen: Array) -> Array:
        """[K, C], from μ [K or 1, P, S] and what is `seen` of z [K, features]."""

        def distances(points: Array, centres: Array, scale: Array) -> Array:
            points, centres = (scale * (x - centres[0]) for x in (points.reshape(len(points), -1), centres))
            products = jnp.matmul(points, centres.T, precision="highest")
            return jnp.sum(points**2, 1)[:, None] - 2 * products + jnp.sum(centres**2, 1)

        far = sum(map(distances, (laws, seen), self.centres, self.scales))
        return jnp.exp(-far / 2) + jnp.exp(-far / 32)  # A wide one carries the trend between the centres.

    def values_of(self, bumps: Array) -> Array:
        return jnp.tensordot(bumps, self.weights, 1, precision="highest")

    @classmethod
    def fitted(cls, laws: Array, seen: Array, targets: Array) -> "_Values":
        """By least squares, to `targets` [E, P, S]."""
        flat, count = laws.reshape(len(laws), -1), max(len(laws) // 2, 1)
        spreads = flat.var(0).sum(), seen.var(0) * seen.shape[1]
        scales = tuple(jnp.where(spread > 1e-10, jax.lax.rsqrt(spread), 0) for spread in spreads)
        blank = cls((flat[:count], seen[:count]), scales, targets[:count])  # type: ignore[arg-type]
        inverse = jnp.linalg.pinv(blank.bumps(laws, seen), rtol=2e-5)
        return blank._replace(weights=jnp.tensordot(inverse, targets, 1, precision="highest"))


def _next_noise(game: Game, key: Array, t: Array, z: Any) -> list[tuple[Any, Array]]:
    """Values [K] of z_{t+1} with their odds: all of them, or else two independent samples."""
    if isinstance(game.common, MarkovNoise):
        following, real = branches(game.common, game.periods)
        if following.shape[-1] <= 2 * _DRAWS:
            next_z = jnp.asarray(following)[t, z]
            return [(next_z, game.common.odds(t, z)[next_z] * jnp.asarray(real)[t, z])]
    draw = jax.vmap(lambda key: game.common.step(key, t, z))
    return [(draw(keys), jnp.full(_DRAWS, 1 / _DRAWS)) for keys in jax.random.split(key, (2, _DRAWS))]


def interval(game: Game, policy: Policy, key: Array, paths: int) -> Estimate:
    """W is fitted on `paths` paths of noise, and both ends are measured on as many others."""
    noise, legal, (*path_keys, key) = game.common, game.legal_table(), jax.random.split(key, 3)
    drawn = jax.tree.map(
        lambda *x: jnp.concatenate(x), *(noise.paths(k, paths, game.periods) for k in path_keys)
    )
    in_batches = partial(jax.lax.map, batch_size=_batch(game, 2 * paths))
    observe = jax.vmap(noise.observe)

    def live(path: Any) -> tuple[Array, Any, Array]:
        flow, table, memories = course(game.along(path), policy)
        end = game.along(path).before(game.periods)
        return flow, memories, end.terminal_table(rules.mean_field(flow[-1], table[-1]))

    def back_up(estimate: _Values, t: Array, one: tuple) -> tuple[Array, Array]:
        """The values [3, P, S] of both responders and of the policy less W, and what W should be."""
        key, z, next_z, mu, memory, surplus = one
        pi = table_of(game.given(z), policy, t, memory)
        field = rules.mean_field(mu, pi)

        def mean_q(later: Any, odds: Array) -> Array:
            bumps = estimate.bumps(landings(game, t, z, later, mu, pi), observe(later))
            return expected_q(game, t, z, later, odds, field, bumps, estimate.values_of)

        # A response that was scored in the draws that chose it would profit from their luck.
        each = [mean_q(*sample) for sample in _next_noise(game, key, t, z)]
        q, chosen = (
            (each[0] + each[-1]) / 2,
            jax.nn.one_hot(mask(each[0], legal).argmax(-2), len(legal), axis=-2),
        )
        above, below, own = jax.vmap(game.given(z, next_z).kernel(t, field).pull)(game.discount * surplus)
        values = (
            largest(mask(q + above, legal), -2),
            total(chosen * (each[-1] + below), -2),
            total(pi * (q + own), -2),
        )
        return jnp.stack(values), largest(mask(q, legal), -2)

    def less_estimate(t: Array, values: Array, targets: Array) -> tuple[_Values, Array]:
        """Fit W at time t. A level that all values share in a path is left out, as no gain depends on it."""
        laws, seen = flows[:, t], observe(jax.tree.map(lambda z: z[:, t], drawn))
        level = jnp.sum(laws * targets, -1, keepdims=True)
        estimate = _Values.fitted(laws[:paths], seen[:paths], (targets - level)[:paths])
        return estimate, values - (level + estimate.values_of(estimate.bumps(laws, seen)))[:, None]

    def step(later: tuple[_Values, Array], t: Array) -> tuple[tuple[_Values, Array], Array]:
        now, following = (jax.tree.map(lambda z, t=t + ahead: z[:, t], drawn) for ahead in (0, 1))
        keys, known = (
            jax.random.split(jax.random.fold_in(key, t), 2 * paths),
            jax.tree.map(lambda m: m[:, t], memories),
        )
        values, targets = in_batches(
            partial(back_up, later[0], t), (keys, now, following, flows[:, t], known, later[1])
        )
        return less_estimate(t, values, targets), jnp.abs(jnp.sum(flows[:, t] * targets, -1)).max()

    flows, memories, final = in_batches(live, drawn)
    last = less_estimate(jnp.array(game.periods), jnp.stack([final] * 3, 1), final)
    (_, surplus), sizes = jax.lax.scan(step, last, jnp.arange(game.periods), reverse=True)
    starts, surplus = jax.tree.map(itemgetter(slice(paths, None)), (flows[:, :1], surplus))
    gains = game.weigh(jnp.sum(starts * (surplus[:, :2] - surplus[:, 2:]), -1), 2).sum(2).T
    rounding = 8 * jnp.finfo(sizes.dtype).eps * game.weigh(sizes.sum()).sum()
    above, below = map(Estimate.of, gains)
    upper = gains[0].mean() + _ERRORS * above.standard_error + rounding
    lower = jnp.maximum(below.lower_bound - rounding, 0)
    forbidden = gains[0].max() > 1e-10 * rules.INFINITE_LOSS
    error = jnp.maximum(above.standard_error, below.standard_error)
    return Estimate(*(jnp.where(forbidden, jnp.inf, x) for x in (lower, error, upper)))


def _batch(game: Game, paths: int) -> int:
    """Paths at once: a divisor of their number, so that the program holds one copy of a step."""
    most = max(2**20 // (game.num_populations * game.num_states * game.num_actions), 1)
    return max(size for size in range(1, min(paths, most) + 1) if paths % size == 0)
