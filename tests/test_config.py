import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mfjax.config import Config, array, count, flag, real


class Example(Config):
    size: int = count(default=3)
    rate: float = real(default=0.5, above=0, high=1)
    weights: np.ndarray | None = array(default=None)
    wrap: bool = flag(default=False)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"sise": 3}, "'sise'; valid names: size, rate, weights, wrap"),
        ({"size": 0}, "size must be an integer >= 1"),
        ({"size": 2.5}, "size must be an integer"),
        ({"rate": 0}, "rate must be a finite number > 0 and <= 1, got 0"),
        ({"rate": float("nan")}, "rate must be"),
        ({"rate": "0.5"}, "rate must be"),
        ({"rate": None}, "rate must be"),
        ({"weights": [[1], [1, 2]]}, "weights must be an array"),
        ({"wrap": "no"}, "wrap must be one of False, True"),
    ],
)
def test_bad_fields_are_named(parameters, message):
    for build in (Example, Example().replace):
        with pytest.raises(ValueError, match=message):
            build(**parameters)


def test_any_spelling_of_a_number_shares_one_compilation():
    traces = []
    rate_of = jax.jit(lambda config: traces.append(1) or config.rate)
    assert [rate_of(Example(rate=rate)) for rate in (1, 0.5, np.float32(1), jnp.float32(0.5))] == [1, 0.5] * 2
    assert len(traces) == 1


def test_a_batch_of_settings_is_for_vmap_only():
    batch = Example(rate=[0.25, 0.5])
    np.testing.assert_array_equal(jax.vmap(lambda config: config.on_device().rate)(batch), [0.25, 0.5])
    with pytest.raises(ValueError, match="rate must be one number"):
        batch.on_device()
