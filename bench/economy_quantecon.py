"""The row of the `quantecon` package in `bench.economy`: bisection to 10⁻⁴ around its policy iteration."""

import json
import time

import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse


def capital(assets: int = 200) -> float:
    """With sparse state-action pairs and the last values as a start, which is its fastest setting."""
    grid, switches = np.linspace(1e-10, 20, assets), np.array([[0.9, 0.1], [0.1, 0.9]])
    own, income = grid.repeat(2), np.tile([0.1, 1.0], assets)
    low, high, value = 1.0, 20.0, None
    for _ in range(18):
        middle = (low + high) / 2
        left = (0.67 * middle**0.33 * income + (0.95 + 0.33 * middle**-0.67) * own)[:, None] - grid
        states, actions = np.nonzero(left > 0)
        columns, rows = (2 * actions[:, None] + [0, 1]).ravel(), 2 * np.arange(len(states) + 1)
        moves = sparse.csr_matrix((switches[states % 2].ravel(), columns, rows), (len(states), 2 * assets))
        problem = DiscreteDP(np.log(left[states, actions]), moves, 0.96, states, actions)
        found = problem.solve("policy_iteration", v_init=value)
        value, supply = found.v, found.mc.stationary_distributions[0] @ own
        low, high = (middle, high) if supply > middle else (low, middle)
    return low


if __name__ == "__main__":
    seconds = []
    for _ in range(8):
        start = time.perf_counter()
        found = capital()
        seconds.append(time.perf_counter() - start)
    row = {"method": "quantecon", "assets": 200, "K": f"{found:.4f}"}
    print(json.dumps(row | {"first_s": seconds[0], "warm_s": min(seconds[1:])}))
