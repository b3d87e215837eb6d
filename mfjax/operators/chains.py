"""A Markov chain in the long run.

Π = lim (I + M + … + M^{n−1}) / n exists for every transition matrix M, also a periodic one or one with
several recurrent classes. Laws and values are [P, S].
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.scipy.linalg import lu_factor, lu_solve

from mfjax.numerics import total
from mfjax.operators.kernels import Kernel

type Linear = Callable[[Array], Array]

NEVER = 1e-24
"""A move that is less likely than this counts as impossible."""
_BLOCK = 32
ROUND, LONGEST = 200, 2**13
"""The fewest and the most steps that one round of `iterate` may take."""


class Chain(Protocol):
    def law(self, start: Array) -> Array:
        """start · Π: where the time is spent."""

    def gain(self, rewards: Array) -> Array:
        """Π · rewards: the average reward from each state."""

    def bias(self, rewards: Array, discount: Any, reference: Array, tolerance: float) -> Array:
        """The h with h + reference · h = rewards + γ M h, to within `tolerance` of the rewards' size.

        It differs from the discounted value by a constant, and stays finite as γ tends to 1.
        """


class Matrix(NamedTuple):
    """A chain on few states, which is solved directly."""

    transitions: Array
    """[P, S, S']."""

    def law(self, start: Array, ending: Array | float = NEVER) -> Array:
        """With an `ending`, the law after about 2 / `ending` steps."""
        limit = jax.vmap(_limit, (0, None))(self.transitions, ending)
        for _ in range(2):  # Once leaves a trace in transient states, which a logarithm would see.
            start = jnp.einsum("px,pxy->py", start, limit, precision="highest")
        return jnp.where(start < 1e-6 * NEVER, 0, start)

    def gain(self, rewards: Array) -> Array:
        return jnp.einsum("pxy,py->px", jax.vmap(_limit)(self.transitions), rewards, precision="highest")

    def bias(self, rewards: Array, discount: Any, reference: Array, tolerance: float) -> Array:
        # With several classes the system is singular at γ = 1, though it has solutions.
        slack = jnp.where(1 - discount < 1e-5, jnp.finfo(rewards.dtype).eps ** 0.7, 0)
        system = (1 + slack) * jnp.eye(rewards.shape[-1]) - discount * self.transitions + reference[:, None]
        return jax.vmap(lambda system, rewards: lu_solve(lu_factor(system), rewards))(system, rewards)


def _limit(transitions: Array, ending: Array | float = NEVER) -> Array:
    """Π [S, S], as the law of where a walk ends if it does so with odds `ending` at each step.

    States are cut out of the walk one by one, as by Grassmann, Taksar and Heyman (1985); a state's column
    then stands for ending there. Nothing is subtracted, so even moves far rarer than rounding count in full.
    """
    states = len(transitions)
    blocks = -(-states // _BLOCK)
    size = -(-states // blocks)
    columns = jnp.arange(blocks * size)

    def cut_block(block: Array, walk: Array) -> Array:
        def cut_state(row: Array, rows: Array) -> Array:
            state = block * size + row
            onward = jnp.where(columns == state, ending, rows[row])
            onward /= onward.sum()
            rerouted = jnp.where(columns == state, 0, rows) + rows[:, state, None] * onward
            return rerouted.at[row].set(onward)

        rows = jax.lax.fori_loop(0, size, cut_state, jax.lax.dynamic_slice_in_dim(walk, block * size, size))
        entering = jax.lax.dynamic_slice_in_dim(walk, block * size, size, axis=1)
        rerouted = jnp.where(columns // size == block, 0, walk) + jnp.matmul(
            entering, rows, precision="highest"
        )
        return jax.lax.dynamic_update_slice_in_dim(rerouted, rows, block * size, 0)

    return jax.lax.fori_loop(0, blocks, cut_block, jnp.pad(transitions, (0, len(columns) - states)))[
        :states, :states
    ]


class Steps(NamedTuple):
    """A chain on many states, of which only single steps are taken."""

    kernel: Kernel
    policy: Array
    """[P, A, S]."""

    def push(self, mu: Array) -> Array:
        return self.kernel.push(mu[:, None] * self.policy)

    def pull(self, values: Array) -> Array:
        return total(self.policy * self.kernel.pull(values), -2)

    def law(self, start: Array, longest: int = LONGEST) -> Array:
        def system(mu: Array) -> Array:
            return mu - self.push(mu) + mu.sum(-1, keepdims=True) * start  # The last term holds the sum at 1.

        noise = jnp.finfo(start.dtype).eps * (self.policy.shape[-2] - 1) ** 0.5  # Of a sum over the actions.
        return as_law(iterate(system, start, start, noise, longest))

    def gain(self, rewards: Array) -> Array:
        return iterate(lambda values: values - self.pull(values), jnp.zeros_like(rewards), rewards)

    def bias(self, rewards: Array, discount: Any, reference: Array, tolerance: float) -> Array:
        def system(h: Array) -> Array:
            return h + jnp.sum(reference * h, -1, keepdims=True) - discount * self.pull(h)

        def solve(system: Linear, target: Array) -> Array:
            return iterate(system, target, jnp.zeros_like(target), tolerance)

        return jax.lax.custom_linear_solve(system, rewards, solve, solve)


def as_law(masses: Array) -> Array:
    """`masses` [P, S], rid of what rounding has made negative or added to their sum."""
    masses = jnp.maximum(masses, 0)
    return masses / masses.sum(-1, keepdims=True)


def iterate(
    system: Linear, target: Array, first: Array, tolerance: Array | float = 0.0, longest: int = LONGEST
) -> Array:
    """The x with system(x) = target that lies in `first` + the range of `system`, which is like I − M.

    It stops at rounding error, at `tolerance` of the target, or after a round of `longest` steps.
    BiCGSTAB is fast but can break down, as on a
    chain without chance, so it alternates with plain steps, which are slow but sure.
    """
    unit = jnp.maximum(jnp.abs(target), jnp.abs(first)).max() + 1e-30  # Otherwise squares overflow.
    target, eps = target / unit, jnp.finfo(target.dtype).eps

    def improve(carry: tuple) -> tuple:
        x, residual, before, aim, length, _ = carry
        leap = x + _bicgstab(system, residual, aim, jnp.where(before > aim, length, 0))
        left = target - system(leap)
        (reached,) = _norms(left)
        steps = jnp.where((reached < 2 * aim) & (aim < before / 2), 0, length)
        x, residual = jax.lax.fori_loop(
            0, steps, relax, optax.tree.where(reached < before, (leap, left), (x, residual))
        )
        after, size, whole = _norms(residual, x, target)
        enough = tolerance * whole + 2 * eps * size
        stalled = (after > before / 2) & (after < 30 * enough)
        # Asked for more than rounding allows, it would wander among the solutions of a singular system.
        aim = jnp.maximum(3 * eps**0.5 * after, enough + 6 * eps * size)
        unfinished = (after > enough) & ~stalled & (steps < longest)
        return x, residual, after, aim, jnp.maximum(length + steps, ROUND), unfinished

    def relax(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        x = carry[0] + 0.8 * carry[1]
        return x, target - system(x)

    # The first round takes no steps, and only measures.
    start = first / unit, target, jnp.array(jnp.inf), jnp.zeros(()), jnp.array(0), jnp.array(True)
    return unit * jax.lax.while_loop(lambda carry: carry[-1], improve, start)[0]


def _bicgstab(system: Linear, target: Array, aim: Array, longest: Array) -> Array:
    """An x whose residual is below `aim`, if all goes well (van der Vorst, 1992)."""

    def step(carry: tuple) -> tuple:
        x, residual, direction, _, steps = carry
        image = system(direction)
        rho, slope = _inner_products((target, residual), (target, image))
        halfway = residual - rho / slope * image
        bend = system(halfway)
        left, cross, square = _inner_products((halfway, halfway), (bend, halfway), (bend, bend))
        omega = jnp.where(left < aim**2, 0, cross / square)
        x, residual = x + rho / slope * direction + omega * halfway, halfway - omega * bend
        left, next_rho = _inner_products((residual, residual), (target, residual))
        direction = residual + next_rho / (slope * omega) * (direction - omega * image)
        return x, residual, direction, (left > aim**2) & (omega != 0) & (next_rho != 0), steps + 1

    start = jnp.zeros_like(target), target, target, jnp.array(True), 0
    return jax.lax.while_loop(lambda carry: carry[3] & (carry[4] < longest), step, start)[0]


def _inner_products(*pairs: tuple[Array, Array]) -> tuple[Array, ...]:
    """As one kernel. On a CPU, XLA makes three of each plain sum, which take long to compile."""
    products = tuple(one * other for one, other in pairs)
    zeros = (np.zeros((), products[0].dtype),) * len(pairs)
    return jax.lax.reduce(products, zeros, optax.tree.add, range(products[0].ndim))


def _norms(*arrays: Array) -> tuple[Array, ...]:
    return tuple(map(jnp.sqrt, _inner_products(*zip(arrays, arrays, strict=True))))


def deviation(system: Linear, masses: Array) -> Array:
    """Σ_t masses · (M^t − Π), where `system` is I − M: how much longer they stay than in the long run."""

    def solve(system: Linear, masses: Array) -> Array:
        def invert(_: Array, target: Array) -> Array:
            noise = 2 * jnp.finfo(target.dtype).eps * jnp.abs(masses).max() / (jnp.abs(target).max() + 1e-30)
            return iterate(system, target, jnp.zeros_like(target), noise)

        # The first pass takes out masses · Π, for which the second has no solution.
        return jax.lax.fori_loop(0, 2, invert, system(masses))

    return jax.lax.custom_linear_solve(system, masses, solve, solve)
