"""Games with a small tree of noise, and a recursion over its histories in NumPy."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import mfjax


class Model(NamedTuple):
    initial: np.ndarray
    first: np.ndarray
    chain: np.ndarray
    moves: np.ndarray
    """[Z, Z', S, A, S]."""
    base: np.ndarray
    """[Z, Z', S, A]."""
    aversion: np.ndarray
    drag: float
    scale: float

    def transition(self, t, mu, z, next_z):
        """Where the crowd is, agents get stuck."""
        stuck = self.drag * mu[:, None, None]
        return (1 - stuck) * self.moves[z, next_z] + stuck * np.eye(len(mu))[:, None]

    def reward(self, t, mu, z, next_z):
        log = np.log if isinstance(mu, np.ndarray) else jnp.log
        return self.scale * (self.base[z, next_z] * (1 + t / 5) - self.aversion[z] * log(mu + 0.01)[:, None])

    def terminal(self, mu, z):
        return self.scale * (self.base[z, z, :, 0] - mu)


def generate(seed, states=6, actions=3, noises=2, horizon=5, drag=0.0, scale=1.0, late=True, discount=0.95):
    """A model and its game. If `late`, moves and rewards read the noise that agents have yet to see."""
    random = np.random.default_rng(seed)
    pairs = (noises, noises if late else 1)
    chain = random.dirichlet(np.full(noises, 2.0), noises)
    if noises > 2:
        chain[0] = np.eye(noises)[1]  # So that the tree is ragged.
    model = Model(
        random.dirichlet(np.ones(states)),
        random.dirichlet(np.full(noises, 2.0)),
        chain,
        random.dirichlet(np.full(states, 0.2), (*pairs, states, actions)).repeat(noises // pairs[1], 1),
        random.normal(size=(*pairs, states, actions)).repeat(noises // pairs[1], 1),
        random.uniform(0.3, 1.5, noises),
        drag,
        scale,
    )
    transition, reward = (Model.transition, Model.reward) if late else (_seen_moves, _seen_reward)
    return model, mfjax.tabular_game(
        initial=model.initial,
        horizon=horizon,
        discount=discount,
        common=mfjax.MarkovNoise(model.first, chain),
        transition=Partial(transition, model),
        reward=Partial(reward, model),
        terminal_reward=Partial(Model.terminal, model),
    )


def _seen_moves(model, t, mu, z):
    return model.transition(t, mu, z, 0)


def _seen_reward(model, t, mu, z):
    return model.reward(t, mu, z, 0)


def brute_force(model, game, policy):
    """The exploitability and the value of `policy(history, mu) -> [S, A]`."""

    def values(history, mu):
        t, z = len(history) - 1, history[-1]
        if t == game.horizon:
            return np.stack([model.terminal(mu, z)] * 2)
        pi, q = policy(history, mu), 0
        for later in np.flatnonzero(model.chain[z]):
            moves = model.transition(t, mu, z, later)
            ahead = values((*history, later), np.einsum("x,xa,xay->y", mu, pi, moves))
            gains = model.reward(t, mu, z, later) + game.discount * np.einsum("xay,ky->kxa", moves, ahead)
            q = q + model.chain[z, later] * gains
        return np.stack([q[0].max(1), (pi * q[1]).sum(1)])

    best, own = sum(odds * values((z,), model.initial) @ model.initial for z, odds in enumerate(model.first))
    return best - own, own


def by_history(model, game, policy):
    """Any policy of mfjax's, for `brute_force`."""

    def table(history, mu):
        path = list(history)
        while len(path) <= game.horizon:
            path.append(model.chain[path[-1]].argmax())
        return np.asarray(mfjax.tabulate(game, policy, common=path), float)[0, len(history) - 1]

    return table
