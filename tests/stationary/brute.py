"""Stationary games in NumPy, by methods that share nothing with mfjax's."""

import itertools

import numpy as np


def limit(chain):
    """Π [S, S], by squaring the lazy chain."""
    power = (np.eye(len(chain)) + chain) / 2
    for _ in range(70):
        power = power @ power
        power /= power.sum(1, keepdims=True)
    return power


def under(policy, transition):
    return np.einsum("xa,xay->xy", policy, transition)


def policy_value(policy, transition, reward, discount):
    chain, earned = under(policy, transition), (policy * reward).sum(1)
    return (
        limit(chain) @ earned
        if discount == 1
        else np.linalg.solve(np.eye(len(chain)) - discount * chain, earned)
    )


def best_value(transition, reward, discount):
    """By trying every pure policy at discount 1, and by policy iteration below it."""
    states, actions = reward.shape
    pure = np.eye(actions)
    if discount == 1:
        choices = itertools.product(range(actions), repeat=states)
        return np.max([policy_value(pure[list(c)], transition, reward, 1) for c in choices], 0)
    value = np.zeros(states)
    for _ in range(50):
        value = policy_value(
            pure[(reward + discount * transition @ value).argmax(1)], transition, reward, discount
        )
    return value


def exploitability(mu, policy, transition, reward, discount):
    return mu @ (
        best_value(transition, reward, discount) - policy_value(policy, transition, reward, discount)
    )


def aiyagari_capital(
    discount, assets, max_assets, incomes, income_transition, productivity, capital_share, depreciation
):
    """K by bisection, with policy iteration for the households."""
    grid, kinds = np.linspace(1e-10, max_assets, assets), len(incomes)
    own, income, states = grid.repeat(kinds), np.tile(incomes, assets), np.arange(assets * kinds)
    value, (low, high) = np.zeros(len(own)), (1e-3, max_assets)
    for _ in range(22):
        capital, previous = (low + high) / 2, None
        output = productivity * capital**capital_share
        cash = (1 - capital_share) * output * income + (
            1 + capital_share * output / capital - depreciation
        ) * own
        reward = np.log(np.maximum(cash[:, None] - grid, 1e-300)) - 1e9 * (cash[:, None] <= grid)
        for _ in range(60):
            ahead = np.tile(income_transition @ value.reshape(assets, kinds).T, (assets, 1))
            choice = (reward + discount * ahead).argmax(1)
            if np.array_equal(choice, previous):
                break
            chain = (
                np.eye(assets)[choice, :, None] * np.tile(income_transition, (assets, 1))[:, None]
            ).reshape(len(own), -1)
            value, previous = (
                np.linalg.solve(np.eye(len(own)) - discount * chain, reward[states, choice]),
                choice,
            )
        mu = np.linalg.solve((np.eye(len(own)) - (1 - 1e-10) * chain).T, np.ones(len(own)))
        low, high = (capital, high) if mu @ own / mu.sum() > capital else (low, capital)
    return capital
