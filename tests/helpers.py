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


def riccati(game, variance):
    """Gains [T], variances [T + 1] and value of the equilibrium a = gain · (m − x), with free controls."""
    dt, q, kappa, keep = game.dt, game.cross_weight, game.gap_cost, 1 - game.mean_reversion * game.dt
    curvature, constant, gains = game.terminal_cost, 0.0, []
    for _ in range(game.horizon):
        gain = (q + curvature * keep) / (1 + curvature * dt)
        constant += curvature * game.volatility**2 * dt / 2
        curvature = dt * (gain**2 - 2 * q * gain + kappa) + curvature * (keep - gain * dt) ** 2
        gains.insert(0, gain)
    variances = [variance]
    for gain in gains:
        variances.append((keep - gain * dt) ** 2 * variances[-1] + game.volatility**2 * dt)
    return np.array(gains), np.array(variances), -curvature * variance / 2 - constant
