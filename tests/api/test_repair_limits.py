"""A search for a repair stops at Ctrl-C, `max_evals` and `timeout`, and says so."""

import json
import signal

import numpy as np
import pymc as pm
import pytest
from models import QUIET, black_box, gaussian, needs_nutpie

import pymc_lowerbound as plb
from pymc_lowerbound.interop.model import FlatModel
from pymc_lowerbound.repairs.plan import SamplerConfig
from pymc_lowerbound.repairs.starts import set_starts

RUN = {"cores": 1, "random_seed": 1, **QUIET}


@pytest.fixture(autouse=True)
def handle_sigint():
    """A background job of a shell, as in CI, starts with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def build_mistuned_options():
    with gaussian(2) as model:
        return {"model": model, "step": plb.RandomWalk(h=1e4, adapt=False)}


def raise_interrupt():
    raise KeyboardInterrupt


def make_callback(interrupt, chains):
    def callback(trace, draw):
        if draw.chain in chains and draw.draw_idx == 100:
            interrupt()

    return callback


@pytest.mark.parametrize("interrupt", [lambda: signal.raise_signal(signal.SIGINT), raise_interrupt])
@pytest.mark.parametrize("chains", [{0}, {1}, {0, 1}], ids=str)
def test_interrupted_warm_up_ends_the_search(interrupt, chains):
    handler = signal.getsignal(signal.SIGINT)
    fix = plb.repair(**build_mistuned_options(), callback=make_callback(interrupt, chains), **RUN)
    assert not fix.changes and fix.tried == ["Nothing more was tried, since the search was interrupted."]
    assert "the search was interrupted before" in repr(fix)
    assert signal.getsignal(signal.SIGINT) is handler


def test_single_surviving_chain_is_not_accepted():
    idata = plb.sample(
        **build_mistuned_options(), repair=True, callback=make_callback(raise_interrupt, {1}), **RUN
    )
    report = plb.Report.from_idata(idata)
    assert idata["posterior"].sizes["chain"] == 1
    assert "interrupted" in report.changes[0] and report.status != "clear"


@needs_nutpie
def test_interrupted_nutpie_ends_the_search(monkeypatch):
    from nutpie.sample import _BackgroundSampler

    calls = []
    monkeypatch.setattr(
        _BackgroundSampler, "wait", lambda self: calls.append(1) or signal.raise_signal(signal.SIGINT)
    )
    fix = plb.repair(**build_mistuned_options(), **RUN)
    assert len(calls) == 1 and not fix.changes and "interrupted" in repr(fix)


def test_max_evals_caps_the_strategies():
    calls = []
    with black_box(lambda x: calls.append(1) or -0.5 * ((x[0] - x[1]) / 0.01) ** 2):
        arguments = {"step": pm.Metropolis(), "draws": 200, "tune": 200, "chains": 2, **RUN}
        idata = pm.sample(**arguments)
        calls.clear()
        fix = plb.repair(idata, max_evals=1000, **arguments)
    # The diagnosis, the strategies and the diagnosis of one trial each get 1,000. Its sampler takes 8,000.
    assert "max_evals=1,000 was reached" in fix.tried[-1] and len(calls) < 12_000


def test_timeout_ends_the_search(monkeypatch):
    clock = iter(range(0, 10**9, 10))
    monkeypatch.setattr(
        "pymc_lowerbound.repairs.limits.time", type("Clock", (), {"monotonic": clock.__next__})
    )
    fix = plb.repair(**build_mistuned_options(), timeout=5, callback=pytest.fail, **RUN)
    assert fix.tried == [
        "Nothing more was tried, since the timeout of 5 s was reached; a larger `timeout` allows more."
    ]
    with pytest.raises(ValueError, match="timeout"):
        plb.repair(**build_mistuned_options(), timeout=-1)


@pytest.mark.parametrize("chains", [None, 3])
def test_chains_get_distinct_starts(chains):
    points = np.random.default_rng(0).normal(size=(200, 2))
    with gaussian(2):
        options = set_starts(
            SamplerConfig({"step": plb.RandomWalk(h=1e-20, adapt=False)}), FlatModel(), points
        ).options
        starts = pm.sample(1, tune=0, chains=chains, **options | RUN)["posterior"]["x"].values[:, 0]
    rows = [np.abs(points - start).sum(axis=1) for start in starts]
    assert all(row.min() < 1e-6 for row in rows) and len({row.argmin() for row in rows}) == len(starts) > 1


def test_finding_code_of_a_later_version_stays_unresolved():
    options = build_mistuned_options() | RUN
    idata = plb.sample(**options)
    findings = json.loads(idata["lowerbound"].attrs["findings"])
    idata["lowerbound"].attrs["findings"] = json.dumps([findings[0] | {"code": "new_code"}, *findings])
    fix = plb.repair(idata, **options)
    assert fix.changes and [finding.code for finding in fix.unresolved] == ["new_code"]
