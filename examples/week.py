"""A week's work on one game of your own: solve, compare, continue, search, inspect, keep and plot."""

from pathlib import Path

import jax
import jax.numpy as jnp

import mfjax
from mfjax.config import real


class Commute(mfjax.Game):
    """Each day, commuters keep their way to work or pay to try another. Crowding slows the road most."""

    switching: float = real(default=0.3, low=0)
    """The cost of a change."""

    horizon = 12
    num_states = num_actions = 3
    state_names = ("car", "train", "bicycle")
    action_names = ("drive", "take the train", "cycle")

    def initial_distribution(self) -> jax.Array:
        return jnp.array([[0.8, 0.15, 0.05]])

    def outcomes(self, t: int, population: int, state: int, action: int, field: mfjax.MeanField) -> tuple:
        return jnp.stack([action, state]), jnp.array([0.7, 0.3])

    def reward(self, t: int, population: int, state: int, action: int, field: mfjax.MeanField) -> jax.Array:
        minutes = jnp.array([0.2, 0.6, 1.1 - t / 20]) + jnp.array([2.0, 0.8, 0.3]) * field.mu[0]
        return -minutes[state] - self.switching * (action != state)


def main(quick: bool = False) -> None:
    game, out = Commute(), Path("runs/week")

    solved = mfjax.solve(game)
    print(solved)

    # The second call on the directory does only the 80 new iterations.
    for iterations in (20, 100):
        solvers = [mfjax.OMD(game, iterations, learning_rate=0.5), mfjax.FictitiousPlay(game, iterations)]
        exact = mfjax.sweep(solvers, directory=out / "exact")

    study = mfjax.search(mfjax.OMD(game, 100), {"learning_rate": (0.01, 10.0)}, trials=16)
    tuned = mfjax.train(mfjax.OMD(game, 100, **study.best_params), jax.random.key(0))

    # A network goes on from a table.
    config = mfjax.DMOMD(game, iterations=2 if quick else 300, initial_policy=exact.result(1).policy)
    deep = mfjax.train(config, jax.random.key(0))
    if not (out / "deep").exists():
        mfjax.save(out / "deep", config, deep)
    kept = mfjax.load(out / "deep", game)
    print(kept.configs[0])

    policy = kept.result().policy
    losses = mfjax.regret(game, policy)[0]
    t, state = jnp.unravel_index(losses.argmax(), losses.shape)
    print(f"It loses most on day {t}, by {game.state_names[state]}.")
    print("Its chances there:", mfjax.act(game, policy, t, state))
    print("What each action is worth:", mfjax.q_values(game, policy, best=True)[0, t, state])
    mfjax.export(out / "policy.bin", game, policy)

    curves = {"exact": exact, "OMD, tuned": tuned, "D-MOMD": kept}
    mfjax.plots.learning_curves(curves).savefig(out / "curves.png")
    mfjax.plots.population(solved, game).savefig(out / "population.png")
    mfjax.plots.policy(game, solved.policy).savefig(out / "policy.png")
    mfjax.plots.values(game, solved.policy).savefig(out / "values.png")


if __name__ == "__main__":
    main()
