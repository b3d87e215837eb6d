"""Random control tasks: a kind of drift, on a line, a ring or a square, under a kind of constraint.

The learner's defaults are chosen on the kinds in `TUNING` alone.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfjax.config import array, count, real, static
from mfjax.control import ControlEnvironment, Grid, MaxShare, MinEntropy, MinShare, propagate
from mfjax.models.constraints import Constraint, entropy


class Agent(NamedTuple):
    """What a drift may read. A drift is stated in units of the task's speed."""

    a: Array
    """[D]: the action."""
    s: Array
    """[D]: the position."""
    to_goal: Array
    """[D]."""
    to_crowd: Array
    """[D]: the mean way to the other agents."""
    density: Array
    """Of its cell, relative to the densest cell at the start."""
    at_goal: Array
    """The share of agents near the goal, relative to an even spread."""
    time: Array
    """t / T."""
    u: Array
    """[2]: the task's own numbers, uniform on [0, 1]."""


def between(low: float, high: float, u: Array) -> Array:
    return low + (high - low) * u


def beyond(a: Array, width: Array) -> Array:
    return jnp.sign(a) * jnp.maximum(jnp.abs(a) - width, 0)


def turned(a: Array, angle: Array) -> Array:
    """`a` rotated in the plane. On one axis, a rotation by more than a right angle reverses it."""
    if len(a) == 1:
        return a * jnp.sign(jnp.cos(angle))
    return a * jnp.cos(angle) + jnp.array([-a[1], a[0]]) * jnp.sin(angle)


def in_band(z: Agent, width: float) -> Array:
    return jnp.abs(z.s[0] - between(0.2, 0.8, z.u[1])) < width


Kinds = dict[str, Callable[[Agent], Array]]
TUNING: Kinds = {
    "saturation": lambda z: jnp.tanh(between(3, 12, z.u[0]) * z.a),
    "speed limit": lambda z: jnp.clip(between(2, 6, z.u[0]) * z.a, -1, 1),
    "dead zone": lambda z: 2 * beyond(z.a, between(0.1, 0.35, z.u[0])),
    "patch": lambda z: z.a * jnp.where(in_band(z, 0.05), 8, 1),
    "congestion": lambda z: 2 * z.a / (1 + between(0.5, 3, z.u[0]) * z.density),
    "stampede": lambda z: (
        z.a + 1.5 * jnp.maximum(z.density - between(1.2, 1.8, z.u[0]), 0) * jnp.sign(z.to_goal)
    ),
    "slipstream": lambda z: z.a * jnp.where(z.density > between(1.1, 1.6, z.u[0]), 1.7, 1),
    "rotation": lambda z: turned(z.a, between(0.5, 3, z.u[0])),
    "tide": lambda z: z.a + between(0.1, 0.4, z.u[0]) * jnp.sin(2 * np.pi * (z.time + z.u[1])),
    "reversal": lambda z: z.a * jnp.sign(z.s[0] - between(0.2, 0.8, z.u[0])),
    "stiction": lambda z: 1.5 * z.a * (jnp.abs(z.a) > between(0.1, 0.3, z.u[0])),
}
HELD_OUT: Kinds = {
    "boost": lambda z: z.a * jnp.where(jnp.abs(z.a) > between(0.15, 0.5, z.u[0]), 2.5, 1),
    "cubic": lambda z: between(2, 5, z.u[0]) * z.a**3,
    "overdrive": lambda z: jnp.sin(between(3, 6, z.u[0]) * z.a),
    "conveyor": lambda z: z.a + between(1, 2, z.u[0]) * in_band(z, 0.06),
    "herding": lambda z: z.a + between(0.3, 1, z.u[0]) * z.to_crowd * jnp.tanh(z.density),
    "gridlock": lambda z: z.a * jnp.where(z.density > between(1.1, 1.6, z.u[0]), 0.2, 1),
    "fatigue": lambda z: 2 * z.a * jnp.exp(-between(1, 4, z.u[0]) * z.time),
    "gears": lambda z: jnp.round(z.a / between(0.15, 0.4, z.u[0])) * between(0.15, 0.4, z.u[0]),
    "mud": lambda z: (
        2 * beyond(jnp.tanh(2 * z.a), jnp.where(in_band(z, 0.15), between(0.3, 0.6, z.u[0]), 0.05))
    ),
    "vortex": lambda z: turned(z.a + 0.3 * z.to_goal, between(2, 6, z.u[0]) * jnp.linalg.norm(z.to_goal)),
    "gusts": lambda z: (
        z.a * (1 + 0.7 * jnp.sin(2 * np.pi * (z.s[0] - between(1, 3, z.u[0]) * z.time + z.u[1])))
    ),
}
TIPPING: Kinds = {
    "collapse": lambda z: z.a + 6 * z.to_goal * (z.at_goal > between(1.2, 1.5, z.u[0])),
    "panic": lambda z: z.a + 8 * z.to_goal * (z.density > between(1.2, 1.6, z.u[0])),
    "overload": lambda z: z.a * jnp.where(z.at_goal > between(1.2, 1.5, z.u[0]), 8, 1),
}
"""Nothing shows these thresholds until the crowd has crossed them. Only the first was run while tuning."""
KINDS = TUNING | HELD_OUT | TIPPING
SPACES = {"line": (Grid(20), 10), "ring": (Grid(24, periodic=True), 12), "square": (Grid(10, 2), 10)}
"""A grid and a horizon."""
CONSTRAINTS = ("max share", "min share", "entropy", "cell cap", "several")


class Generated(ControlEnvironment):
    """Agents want to reach a goal, and pay for their actions. The kind is a leaf, so kinds compile once."""

    grid: Grid = static()
    horizon: int = count()
    kind: Any = array()
    u: Any = array()
    goal: Any = array()
    initial: Any = array()
    speed: float = real()
    cost: float = real()
    noise: float = real()

    @property
    def action_limit(self) -> np.ndarray:
        return np.ones(self.grid.dimensions)

    def way(self, start: Any, end: Any) -> Array:
        return end - start - self.grid.periodic * jnp.round(end - start)

    def near(self, point: Any) -> Array:
        """[S]: a district around `point`, with about a fifth of the cells."""
        return jnp.abs(self.way(self.grid.centres, point)).max(axis=1) < 0.2 ** (1 / self.grid.dimensions) / 2

    def drift(self, t: Array, s: Array, mu: Array, a: Array) -> Array:
        district = self.near(self.goal)
        agent = Agent(
            a=a,
            s=s,
            to_goal=self.way(s, self.goal),
            to_crowd=mu @ self.way(s, self.grid.centres),
            density=mu[self.grid.cell(s)] / self.initial.max(),
            at_goal=mu @ district / district.mean(),
            time=t / self.horizon,
            u=self.u,
        )
        return self.speed * jax.lax.switch(self.kind.astype(int), list(KINDS.values()), agent)

    def agent_rewards(self, t: Array, mu: Array, actions: Array) -> Array:
        return -mu @ jnp.sum(self.way(self.grid.centres, self.goal) ** 2 + self.cost * actions**2, axis=1)


class CellCap(Constraint):
    """No cell holds more than `share`."""

    share: float = real()

    def __call__(self, mu: Array) -> Array:
        return self.share - mu


def generate(kind: str, space: str, constraint: str, seed: int) -> tuple[Generated, Any]:
    """An environment, and a constraint that standing still keeps and that rushing to the goal breaks."""
    index = list(KINDS).index(kind)
    random = np.random.default_rng([index, list(SPACES).index(space), CONSTRAINTS.index(constraint), seed])
    grid, horizon = SPACES[space]
    goal, home = random.uniform(0.3, 0.7, grid.dimensions), random.uniform(0, 1, grid.dimensions)
    bump = random.choice([0, 0, 1, 3]) * np.exp(-np.sum((grid.centres - home) ** 2, axis=1) / 0.08)
    game = Generated(
        grid,
        horizon,
        kind=index,
        u=random.uniform(size=2),
        goal=goal,
        initial=(1 + bump) / (1 + bump).sum(),
        speed=random.uniform(0.06, 0.15),
        cost=10 ** random.uniform(-2.3, -1.5),
        noise=random.uniform(0.45, 0.9) / grid.size,
    )
    still = np.asarray(_standing_still(game))
    downtown, suburbs = np.asarray(game.near(goal)), np.asarray(game.near((goal + 0.5) % 1))
    options = [
        MaxShare(downtown, min((still @ downtown).max() + random.uniform(0.1, 0.25), 1)),
        MinShare(suburbs, (still @ suburbs).min() * random.uniform(0.3, 0.7)),
        MinEntropy(float(entropy(still).min()) / np.log(grid.cells) * random.uniform(0.85, 0.95)),
        CellCap(still.max() * random.uniform(1.5, 2.5)),
    ]
    return game, [*options, options[:3]][CONSTRAINTS.index(constraint)]


@jax.jit
def _standing_still(game: Generated) -> Array:
    return propagate(game, lambda t, mu: jnp.zeros_like(game.grid.centres)).flow
