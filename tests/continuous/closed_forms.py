"""The solutions of the two linear-quadratic games in discrete time, in NumPy, and in continuous time."""

import numpy as np


def systemic_risk(game):
    """The gains k_t of a = k_t (m − x) [T], and the crowd's variance [T + 1]."""
    dt, keep, eta, gains = game.dt, 1 - game.mean_reversion * game.dt, game.terminal_cost, []
    for _ in range(game.horizon):  # The cost to go is η gap² / 2, and the next gap is keep · gap − a Δ.
        gain = (game.cross_weight + eta * keep) / (1 + eta * dt)
        running = gain**2 - 2 * game.cross_weight * gain + game.gap_cost
        eta = dt * running + eta * (keep - gain * dt) ** 2
        gains.insert(0, gain)
    variance, noise = [game.initial_deviation**2], game.volatility**2 * (1 - game.correlation**2) * dt
    for gain in gains:
        variance.append((keep - gain * dt) ** 2 * variance[-1] + noise)
    return np.array(gains), np.array(variance)


def optimal_execution(game, social=False):
    """The crowd's mean and variance, each [T + 1].

    The mean rates solve the linear conditions of one trader, or of a planner, who also counts the price.
    """
    steps, dt, kappa, phi = game.horizon, game.dt, game.temporary_impact, game.risk_aversion
    held = dt * np.tri(steps + 1, steps, -1)  # x_t = x_0 + (held @ a)_t.
    costs = 2 * np.append(np.full(steps, dt * phi), game.terminal_cost)
    price = dt * game.permanent_impact * held[:-1].T
    matrix = 2 * kappa * dt * np.eye(steps) + held.T @ (costs[:, None] * held) - price - social * price.T
    wanted = (social * dt * game.permanent_impact - held.T @ costs) * game.initial_mean
    mean = game.initial_mean + held @ np.linalg.solve(matrix, wanted)
    weight, shrinks = game.terminal_cost, []
    for _ in range(steps):  # The cost to go of a distance d from the mean is weight · d².
        shrinks.insert(0, kappa / (kappa + weight * dt))
        weight = dt * phi + weight * shrinks[0]
    variance = [game.initial_deviation**2]
    for shrink in shrinks:
        variance.append(shrink**2 * variance[-1] + game.volatility**2 * dt)
    return mean, np.array(variance)
