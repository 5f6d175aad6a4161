import gc
from pathlib import Path

import jax
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_disable_most_optimizations", True)  # compiling, not running, is most of the tests' time
gc.set_threshold(100_000, 20, 100)  # and it makes millions of objects that live long

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the folder `shared`, with third-party test data, beside the checkout")
    return SHARED


@pytest.fixture
def x64():
    """Run the test in float64."""
    with jax.enable_x64():
        yield
