import gc
import logging
import multiprocessing
import os

import matplotlib
import pytest
from hypothesis import settings

# PyMC asks JAX for a device for each chain, which is too late once another test has used JAX.
os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=4")
# Each pytest-xdist worker inherits these, and has one core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# From Python 3.14 each worker would otherwise import PyMC anew.
multiprocessing.set_forkserver_preload(["pymc", "pymc_lowerbound"])
# numba and PyTensor keep millions of objects alive, and scanning those slows each compile.
gc.set_threshold(100_000)
matplotlib.use("Agg")
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


QUICK = ("bounds/", "checks/", "laplace/", "repairs/", "symptoms/test_measure", "test_layout")


def pytest_xdist_auto_num_workers(config):
    """Each worker imports PyMC and builds its own models, so tests selected by path run without workers."""
    return 0 if config.option.file_or_dir else min(os.process_cpu_count(), 4)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(QUICK):
            item.add_marker(pytest.mark.quick)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture
def pymc_log(caplog):
    caplog.set_level(logging.INFO, logger="pymc")
    return caplog


class Tracebacks(logging.Handler):
    def __init__(self):
        super().__init__()
        self.errors = []

    def emit(self, record):
        self.errors += record.exc_info[1:2] if record.exc_info else []


@pytest.fixture(autouse=True)
def swallowed_errors():
    """What the package caught and logged. A test that injects one clears this, and any other is raised."""
    logger, handler = logging.getLogger("pymc_lowerbound"), Tracebacks()
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    yield handler.errors
    logger.removeHandler(handler)
    if handler.errors:
        raise handler.errors[0]
