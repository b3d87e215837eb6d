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
