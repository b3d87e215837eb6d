"""The user's own network and optimiser."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import mfjax
from tests.helpers import KEY, monotone_game
from tests.solvers.test_deep import TINY


class Fourier(nn.Module):
    @nn.compact
    def __call__(self, features):
        waves = self.variable("constants", "waves", lambda: jnp.linspace(-2, 2, 4 * len(features))).value
        hidden = nn.Dense(8)(jnp.sin(waves.reshape(4, -1) @ features))
        return nn.Dropout(0.5, deterministic=True)(nn.BatchNorm(use_running_average=True)(hidden))


@pytest.mark.parametrize("solver", [mfjax.DMOMD, mfjax.DAFP])
@pytest.mark.slow
def test_only_params_are_trained_and_multi_steps_is_an_optimiser(solver, quick_compilation):
    optimizer = optax.MultiSteps(optax.adamw(0.1, weight_decay=0.5), 2)
    config = solver(monotone_game(), **TINY | {"network": Fourier(), "optimizer": optimizer})
    variables = mfjax.train(config, KEY).policy.params
    waves = variables["constants"]["torso"]["waves"]
    np.testing.assert_allclose(waves, np.linspace(-2, 2, waves.size), atol=1e-6)
    np.testing.assert_array_equal(variables["batch_stats"]["torso"]["BatchNorm_0"]["var"], 1)
    assert np.any(variables["params"]["Dense_0"]["kernel"] != 0)


class WithSwitch(nn.Module):
    @nn.compact
    def __call__(self, features, train):
        return nn.Dropout(0.1, deterministic=not train)(features)


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (nn.Dropout(0.1, deterministic=False), "random numbers, as dropout"),
        (nn.Dropout(0.1), "random numbers, as dropout"),
        (nn.BatchNorm(use_running_average=False), "own variables, as batch norm"),
        (nn.BatchNorm(), "own variables, as batch norm"),
        (WithSwitch(), "features alone"),
    ],
)
def test_a_network_that_is_no_fixed_function_is_refused_with_the_cause(network, cause):
    with pytest.raises(ValueError, match=cause):
        jax.eval_shape(mfjax.train, mfjax.DMOMD(monotone_game(), network=network), KEY)
