"""Games and brute-force calculations that several tests share. The calculations use NumPy alone."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import mfjax

KEY = jax.random.key(0)


def reference(peer):
    return json.loads((Path(__file__).parent / "reference" / f"{peer}.json").read_text())["cases"]


def curve(config, key=KEY):
    return np.asarray(mfjax.train(config, key).metrics["exploitability"])


def random_policy(game, seed=0):
    uniform = np.asarray(mfjax.uniform_policy(game), float)
    weights = uniform * np.random.default_rng(seed).gamma(1, size=uniform.shape)
    return weights / weights.sum(-1, keepdims=True)


def _crowd_averse(base, scale, t, mu):
    return scale * (base - jnp.log(mu + 1e-10)[:, None])


def monotone_game(seed=0, scale=1.0, states=8, actions=3, horizon=6, **options):
    random = np.random.default_rng(seed)
    return mfjax.tabular_game(
        initial=random.dirichlet(np.ones(states)),
        horizon=horizon,
        transition=random.dirichlet(np.full(states, 0.2), (states, actions)),
        reward=jax.tree_util.Partial(_crowd_averse, random.uniform(size=(states, actions)), scale),
        **options,
    )


def brute_force(initial, policy, transition, reward, terminal=None, legal=True, discount=1.0):
    """Flow and exploitability of `policy` [T, S, A], by the definition: Σ_x μ_0(x) (V* − V^π)(x)."""
    flow = [np.asarray(initial)]
    for t, pi in enumerate(policy):
        flow.append(np.einsum("x,xa,xay->y", flow[t], pi, transition(t, flow[t])))
    best = own = terminal(flow[-1]) if terminal else np.zeros(len(initial))
    for t in reversed(range(len(policy))):
        rewards, moves = reward(t, flow[t]), discount * transition(t, flow[t])
        best = np.where(legal, rewards + moves @ best, -np.inf).max(1)
        own = (policy[t] * (rewards + moves @ own)).sum(1)
    return np.array(flow), flow[0] @ (best - own)
