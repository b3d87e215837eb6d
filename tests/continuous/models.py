"""Simulators as a user would write them."""

import jax
import jax.numpy as jnp
import numpy as np

import mfjax


class Climb(mfjax.Simulator):
    """Agents head for a point beyond the crowd's mean, many at full speed. The cost is not quadratic."""

    horizon = 12
    action_bounds = (-1.0, 0.5)

    def reset(self, key, population):
        return jax.random.normal(key)

    def step(self, key, t, population, state, action, field):
        return state + 0.2 * action + 0.1 * jax.random.normal(key)

    def reward(self, t, population, state, action, field):
        return -0.5 * action**2 - (1 + 4 * (state - 0.5 - field["mean"] / 2) ** 2) ** 0.5

    def observe(self, state):
        return state[None]

    def summarise(self, states, actions):
        return {"mean": states.mean(), "variance": states.var()}


class Prize(Climb):
    """The derivative sees only the costs."""

    def reward(self, t, population, state, action, field):
        return -0.5 * action**2 - 0.1 * (state - field["mean"]) ** 2 + 1.0 * (state > 0.5)


def on_a_grid(game):
    """The equilibrium of `Climb` or `Prize` by dynamic programming: means, variances and actions [T, x]."""
    x, actions = np.linspace(-6, 6, 1200), np.linspace(*game.action_bounds, 151)
    noise = np.exp(-(((x - x[:, None]) / 0.1) ** 2) / 2)
    noise /= noise.sum(1, keepdims=True)
    means = np.zeros(game.horizon + 1)
    for _ in range(25):
        value, policy = np.zeros_like(x), []
        for t in reversed(range(game.horizon)):
            q = np.interp(x[:, None] + 0.2 * actions, x, noise @ value)
            q += game.reward(t, 0, x[:, None], actions, {"mean": means[t]})
            value, policy = q.max(1), [actions[q.argmax(1)], *policy]
        laws = [np.exp(-(x**2) / 2) / np.exp(-(x**2) / 2).sum()]
        for chosen in policy:
            cell, share = np.divmod(np.interp(x + 0.2 * chosen, x, np.arange(len(x))), 1)
            sides = np.append(cell, cell + 1).astype(int), np.append(laws[-1] * (1 - share), laws[-1] * share)
            laws.append(np.bincount(*sides, len(x) + 1)[:-1] @ noise)
        means = np.array(laws) @ x
    return means, np.array(laws) @ x**2 - means**2, np.array(policy)


SIZES = np.array([0.01, 1000.0])


class Desks(mfjax.Simulator):
    """Two populations each trade two assets of very different `SIZES`, as in `optimal_execution`.

    Their starts average to that game's under the masses, and so the average follows its solution.
    """

    horizon = 25
    num_populations = 2
    masses = (0.25, 0.75)
    action_bounds = (-40 * SIZES, 20 * SIZES)

    def reset(self, key, population):
        return SIZES * (jnp.array([16.0, 8.0])[population] + 2 * jax.random.normal(key, (2,)))

    def step(self, key, t, population, state, action, field):
        return state + 0.08 * action

    def reward(self, t, population, state, action, field):
        x, a = state / SIZES, action / SIZES
        return 0.08 * jnp.sum(0.4 * field["rate"] * x - 0.2 * a**2 - 0.1 * x**2)

    def terminal_reward(self, population, state, field):
        return -jnp.sum((state / SIZES) ** 2)

    def observe(self, state):
        return state

    def summarise(self, states, actions):
        rate, mean = (jnp.array(self.masses) @ (x / SIZES).mean(1) for x in (actions, states))
        return {"rate": rate, "mean": mean, "variance": (states / SIZES).var(1)}


class Glimpse(mfjax.Simulator):
    """A coin is shown at time 0 only, and must be named at the end. One who forgets it earns −1."""

    horizon = 4
    action_bounds = (-2.0, 2.0)
    common = mfjax.MarkovNoise([0.5, 0.5, 0, 0], np.eye(4)[[2, 3, 2, 3]])

    def view(self, crowd):
        return jnp.array([1.0, -1.0, 0.0, 0.0])[self.z][None]

    def reset(self, key, population):
        return jax.random.normal(key)

    def step(self, key, t, population, state, action, field):
        return state

    def reward(self, t, population, state, action, field):
        return -((action - (t == 3) * (1 - 2 * (self.z % 2))) ** 2)

    def observe(self, state):
        return state[None]

    def summarise(self, states, actions):
        return actions.mean()


class Trail(mfjax.games.GAMES["optimal_execution"]):
    """Half of what the crowd sells comes back to each trader, which only a planner counts."""

    horizon = 8

    def step(self, key, t, population, state, action, field):
        return state + self.dt * (action - field.rate / 2) + 0.3 * jax.random.normal(key)
