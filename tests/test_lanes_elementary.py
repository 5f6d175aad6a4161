"""The kernels' own elementary functions, against NumPy's in higher precision."""

import jax.numpy as jnp
import numpy as np
import pytest

from jaxik import lanes

SPECIAL = [0.0, 1.0, -1.0, 0.5, -2.0, 3.0, np.inf, -np.inf, np.nan]
# The magnitudes on which each is tested, with both signs.
UNARY = {
    **dict.fromkeys(["arctan", "log", "log1p", "cbrt", "tanh", "arcsinh", "arccosh"], (1e-20, 1e20)),
    **dict.fromkeys(["exp", "expm1", "exp2", "sinh", "cosh"], (1e-20, 80)),
    **dict.fromkeys(["arcsin", "arccos", "arctanh"], (1e-20, 1)),
    **dict.fromkeys(["sin", "cos", "tan"], (1e-20, 1)),
}
BINARY = {"arctan2": (1e-10, 1e10), "power": (0.1, 5), "fmod": (1e-2, 1e3)}


def samples(span, dtype, seed):
    random = np.random.default_rng(seed)
    return (np.exp(random.uniform(*np.log(span), 2000)) * random.choice([-1, 1], 2000)).astype(dtype)


def all_of(arguments):
    return {name: getattr(jnp, name)(*args) for name, args in arguments.items()}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_is_right_to_a_few_units_in_the_last_place(dtype, x64):
    pairs = [np.ravel(x).astype(dtype) for x in np.meshgrid(SPECIAL, SPECIAL)]
    arguments = {name: [np.r_[samples(span, dtype, 0), pairs[0]]] for name, span in UNARY.items()}
    arguments |= {name: [np.r_[samples(span, dtype, i), pairs[i]] for i in (0, 1)] for name, span in BINARY.items()}
    for name, ours in lanes.apply(all_of, arguments, rank=0, backend="native").items():
        with np.errstate(all="ignore"):
            exact = getattr(np, name)(*(x.astype(np.longdouble) for x in arguments[name])).astype(float)
        # JAX itself makes exp2 from a rounded product, whose error grows with the argument.
        units = {"power": 16, "exp2": 64}.get(name, 8)
        np.testing.assert_allclose(ours, exact, rtol=units * np.finfo(dtype).eps, atol=0, err_msg=name)


def test_sines_of_many_turns():
    x = samples((1, 1e5), np.float32, 0)
    ours = lanes.apply(lambda x: (jnp.sin(x), jnp.cos(x)), x, rank=0, backend="native")
    np.testing.assert_allclose(ours, [np.sin(x.astype(float)), np.cos(x.astype(float))], atol=4e-7)
