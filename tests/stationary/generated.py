"""Seeded stationary games, each with its rules in NumPy."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import mfjax
from tests.stationary import brute


def _reward(base, coupling, aversion, t, mu, xp=jnp):
    return base - (coupling @ mu + aversion * xp.log(mu + 1e-12))[:, None]


class Generated(NamedTuple):
    initial: Any
    transition: Any
    discount: float
    numbers: tuple

    @property
    def game(self):
        reward = Partial(_reward, *self.numbers)
        return mfjax.tabular_game(
            initial=self.initial,
            horizon=None,
            discount=self.discount,
            transition=self.transition,
            reward=reward,
        )

    def law(self, policy):
        return self.initial @ brute.limit(brute.under(policy, self.transition))

    def rewards(self, mu):
        return _reward(*self.numbers, 0, mu, np)

    def exploitability(self, policy):
        policy = np.array(policy, float).reshape(self.transition.shape[:2])
        policy /= policy.sum(1, keepdims=True)
        mu = self.law(policy)
        return brute.exploitability(mu, policy, self.transition, self.rewards(mu), self.discount)


def monotone(seed, discount, states=20, actions=4):
    """Moves are random, certain, round a ring or along a slippery line. The crowd repels in three ways."""
    random, transition = np.random.default_rng(seed), np.zeros((states, actions, states))
    for x, a in np.ndindex(states, actions):
        step = (a + 1) // 2 * (-1) ** a
        successors, odds = [
            (random.integers(0, states, 3), random.dirichlet(np.ones(3))),
            ([random.integers(states) if a else x], [1]),
            ([(x + step) % states], [1]),
            (np.clip(x + step + np.arange(-1, 2), 0, states - 1), [0.05, 0.9, 0.05]),
        ][seed % 4]
        np.add.at(transition[x, a], successors, odds)
    root, kind = random.normal(size=(states, states)), seed // 4 % 3
    coupling = [0.3 * states * np.eye(states), 3 * root @ root.T / states + root - root.T, 0 * root][kind]
    numbers = random.random((states, actions)), coupling, 0.5 * (kind == 2)
    return Generated(random.dirichlet(np.ones(states)), transition, discount, numbers)


def tangled(seed, discount, states=6, actions=2):
    """A game and a policy whose chain is often periodic, or has transient states or several classes."""
    random, transition = np.random.default_rng(seed), np.zeros((states, actions, states))
    for x, a in np.ndindex(states, actions):
        count, least = random.choice([1, 1, 2]), random.choice([0, x, x]) * (seed % 2)
        np.add.at(transition[x, a], random.integers(least, states, count), random.dirichlet(np.ones(count)))
    numbers = random.normal(size=(states, actions)), np.eye(states), 0.0
    pure = np.eye(actions)[random.integers(actions, size=states)]
    policy = np.where(random.random((states, 1)) < 0.6, pure, random.dirichlet(np.ones(actions), states))
    return Generated(random.dirichlet(np.ones(states)), transition, discount, numbers), policy


def calibration(seed, assets, kinds):
    """Parameters of `aiyagari`."""
    random = np.random.default_rng(seed)
    persistence = random.uniform(0.3, 0.97)
    return {
        "discount": random.choice([0.9, 0.94, 0.96, 0.98, 0.99]),
        "assets": assets,
        "max_assets": random.choice([10.0, 20.0, 50.0]),
        "incomes": np.sort(random.uniform(0.05, 2, kinds)),
        "income_transition": persistence * np.eye(kinds)
        + (1 - persistence) * random.dirichlet(np.ones(kinds), kinds),
        "productivity": random.uniform(0.8, 1.3),
        "capital_share": random.uniform(0.25, 0.4),
        "depreciation": random.uniform(0.02, 0.1),
    }
