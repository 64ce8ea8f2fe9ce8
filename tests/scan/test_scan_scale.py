"""Large scans: the series for predictors, blocks, memory, interruption and Dask."""

import pickle
import threading
import time
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse, special
from threadpoolctl import threadpool_info, threadpool_limits

import likelihoodist as lk
from likelihoodist._scan import least_squares, parallel_blocks
from likelihoodist._scan.glm_scans import GLMSolver
from likelihoodist._scan.least_squares import LinearSolver


def cohort(rng, n, variants):
    people = pd.DataFrame({"age": rng.normal(50, 10, n), "sex": rng.choice(["f", "m"], n)})
    people["case"] = rng.binomial(1, special.expit((people["age"] - 55) / 15))
    return people, rng.binomial(2, rng.uniform(0.1, 0.5, variants), (n, variants)).astype(np.int8)


def logistic(people, genotypes, **options):
    return lk.scan(
        "case ~ feature + age + sex", people, features=genotypes, **({"model": sm.Logit} | options)
    )


@pytest.mark.parametrize("missing", [0, 0.01])
@pytest.mark.parametrize(
    "options",
    [
        {"model": sm.Logit},
        {"model": sm.Poisson, "exposure": "w"},
        {"model": sm.GLM, "family": sm.families.Binomial(), "freq_weights": "w"},
    ],
)
def test_the_series_agrees_with_evidence(options, missing, monkeypatch):
    rng = np.random.default_rng(0)
    people, genotypes = cohort(rng, 1500, 24)
    people["w"], people.loc[5, "age"] = rng.integers(1, 3, 1500), np.nan
    values = genotypes.astype(float)
    values[:, 0] += people["case"]  # Too strong for the series.
    values[:, 1] = np.isin(np.arange(1500), np.flatnonzero(people["case"] == 0)[-2:])  # Separated.
    values[:, 2] += 1e6
    values[:, 3] = people["sex"] == "m"  # Aliased.
    values[:, 4] = rng.lognormal(size=1500) * 1e-8
    values[:, 5] += people["age"].fillna(0) / 20
    values[rng.random(values.shape) < missing] = np.nan
    by_newton, solve = [], GLMSolver.solve
    monkeypatch.setattr(
        GLMSolver, "solve", lambda *args: by_newton.append(args[1].shape[1]) or solve(*args)
    )
    res = logistic(people, values, **options)
    assert 3 <= sum(by_newton) <= 12  # The series answers for at least half.
    ends, shifted = res.conf_int(), res.with_null(0.05).feature_table()
    for j, row in res.feature_table().iterrows():
        one = lk.evidence(
            "case ~ feature + age + sex", people.assign(feature=values[:, j]), **options
        )
        expected = one.feature_table().loc["feature"]
        assert row["status"] == expected["status"]
        if row["df"]:
            numbers = ["log_w", "pvalue"]
            assert_allclose(row[numbers].astype(float), expected[numbers].astype(float), 2e-7, 2e-7)
            assert_allclose([res.llf[j], res.nobs[j]], [one.llf, one.nobs], 0, 2e-6)
        if row["status"] == "ok":
            assert abs(row["estimate"] - expected["estimate"]) < 1e-6 * expected["se"]
            assert_allclose(row["se"], expected["se"], 2e-6)
            assert_allclose(ends.loc[j], one.conf_int().loc["feature"], 0, 1e-5 * row["se"])
            other = one.with_null(0.05).feature_table().loc["feature", numbers]
            assert_allclose(shifted.loc[j, numbers].astype(float), other.astype(float), 2e-6, 2e-6)


def test_sparse_and_masked_predictors():
    people, genotypes = cohort(np.random.default_rng(1), 400, 20)
    expected = logistic(people, genotypes).feature_table()
    assert_frame_equal(logistic(people, sparse.csr_array(genotypes)).feature_table(), expected)
    genotypes[::50, 3] = -9
    expected = logistic(people, np.where(genotypes < 0, np.nan, genotypes)).feature_table()
    assert_frame_equal(logistic(people, np.ma.masked_less(genotypes, 0)).feature_table(), expected)


def test_a_memory_map_is_never_copied(tmp_path):
    people, genotypes = cohort(np.random.default_rng(2), 1000, 100)
    np.save(tmp_path / "genotypes.npy", np.tile(genotypes, 200))
    mapped = np.load(tmp_path / "genotypes.npy", mmap_mode="r")

    def optimum(count):
        tracemalloc.start()
        res = logistic(people, mapped[:, 1:count], n_jobs=1)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return res, most

    (_, small), (res, large) = optimum(10_000), optimum(20_000)  # Both have full-sized blocks.
    assert (large - small) / 10_000 < 250  # Bytes for a feature's results; its data take 1,000.
    pickled = pickle.dumps(res)
    assert len(pickled) < mapped.nbytes / 4
    assert pickle.loads(pickled).profile(77).support_int(8) == res.profile(77).support_int(8)


def test_threads_give_the_same_table_with_one_blas_thread_each(monkeypatch):
    monkeypatch.setattr(parallel_blocks, "_WORTH_THREADS", 0)
    monkeypatch.setattr(least_squares, "BLOCK", 75)
    values, data = np.random.default_rng(3).normal(size=(30, 45)), {"x": np.arange(30)}
    expected = lk.scan("feature ~ x", data, features=values, n_jobs=1).feature_table()
    during, threads, solve = [], set(), LinearSolver.solve

    def watched(*arguments):
        threads.add(threading.get_ident())
        during.extend(p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas")
        return solve(*arguments)

    monkeypatch.setattr(LinearSolver, "solve", watched)
    with threadpool_limits(2):
        before = threadpool_info()
        found = lk.scan("feature ~ x", data, features=values, n_jobs=2).feature_table()
        assert threadpool_info() == before
    assert_frame_equal(found, expected)
    assert len(threads) > 1
    assert set(during) <= {1}


def test_processes_give_the_same_table(monkeypatch):
    monkeypatch.setattr(parallel_blocks, "_WORTH_PROCESSES", 0)
    people, genotypes = cohort(np.random.default_rng(4), 60, 5)
    options = {"model": sm.GLM, "family": sm.families.Binomial(sm.families.links.Cauchy())}
    tables = [logistic(people, genotypes, n_jobs=n, **options).feature_table() for n in (1, 2)]
    assert_frame_equal(*tables)
    with joblib.parallel_config(backend="multiprocessing"):
        res = logistic(people, genotypes, n_jobs=2, **options)
    assert_frame_equal(res.feature_table(), tables[0])


def test_overlapping_calls_leave_the_process_as_it_was():
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def call(arrived, awaited):
        def pause(x):
            arrived.set()
            assert awaited.wait(60)
            warnings.warn("Ignored within a formula.", RuntimeWarning, stacklevel=1)
            return x

        return lk.evidence("y ~ pause(x)", {"x": [0.0, 1, 2, 3], "y": [1, 3, 2, 6]})

    with threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        before = threadpool_info(), list(warnings.filters)
        first = pool.submit(call, first_in, second_in)
        assert first_in.wait(60)
        second = pool.submit(call, second_in, first_out)
        first.result()
        try:
            with pytest.raises(RuntimeWarning):  # The other thread's call hides none of ours.
                warnings.warn("An error under pytest.", RuntimeWarning, stacklevel=1)
        finally:
            first_out.set()
        second.result()
        assert (threadpool_info(), warnings.filters) == before


def test_an_interrupt_leaves_the_other_blocks_unfitted(monkeypatch):
    monkeypatch.setattr(least_squares, "BLOCK", 3)
    started, solve = [], LinearSolver.solve

    def slow(*arguments):
        started.append(None)
        time.sleep(0.01)
        if len(started) == 5:
            raise KeyboardInterrupt
        return solve(*arguments)

    monkeypatch.setattr(LinearSolver, "solve", slow)
    with pytest.raises(KeyboardInterrupt):
        lk.scan(
            "feature ~ 1", pd.DataFrame(index=range(10)), features=np.ones((10, 1000)), n_jobs=2
        )
    assert len(started) < 500


def test_the_bar_shows_only_when_wanted(capsys):
    people, genotypes = cohort(np.random.default_rng(5), 60, 5)
    logistic(people, genotypes)
    assert capsys.readouterr() == ("", "")
    logistic(people, genotypes, progress=True)
    assert "/5 " in capsys.readouterr().err


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    # Even without a dashboard the scheduler takes a port, so two test workers need free ones.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_a_cluster_gives_the_local_results(client):
    import dask.array as da

    rng = np.random.default_rng(6)
    samples = pd.DataFrame({"h": np.repeat(list("abc"), 3), "depth": rng.uniform(0.7, 1.4, 9)})
    counts = rng.poisson(20 * rng.gamma(5, 0.2, (9, 1)) * rng.gamma(5, 0.2, (9, 200))).astype(float)
    counts[:3, 7], counts[:, 8] = np.nan, 0
    remote = da.from_array(counts, (9, 64))
    for options in (
        {"term": "h"},
        {"term": "h[T.c]", "model": sm.NegativeBinomial, "exposure": "depth"},
    ):
        local, res = (
            lk.scan("feature ~ h", samples, features=f, **options) for f in (counts, remote)
        )
        assert_frame_equal(res.fuse().feature_table(), local.fuse().feature_table(), atol=1e-6)
        assert_frame_equal(res.support_int(), local.support_int(), atol=1e-6)
    assert_allclose(lk.size_factors(remote), lk.size_factors(counts))


@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")  # From an old Dask.
def test_a_configured_scheduler_comes_before_an_open_client(client):
    import dask
    import dask.array as da

    people, genotypes = cohort(np.random.default_rng(7), 60, 6)
    read_here = []  # A worker would append to its own copy.
    remote = da.from_array(genotypes, (60, 3)).map_blocks(
        lambda block: read_here.append(block.size) or block, meta=genotypes[:0, :0]
    )
    with dask.config.set(scheduler="synchronous"):
        logistic(people, remote)
    assert sum(read_here) >= genotypes.size


@pytest.mark.slow
def test_a_worker_restarts_in_mid_scan(client):
    import dask.array as da
    from distributed import Event, get_worker

    people, genotypes = cohort(np.random.default_rng(7), 300, 240)

    def held(block, block_id=None):
        get_worker()  # Fails if a block is computed here at home.
        if block_id[1] == 6:
            Event("reached").set()
            Event("restarted").wait(timeout=60)
        return block

    remote = da.from_array(genotypes, (300, 20)).map_blocks(held, meta=genotypes[:0, :0])

    def restart():
        Event("reached", client).wait(timeout=60)
        before = set(client.nthreads())
        busy = [address for address, tasks in client.processing().items() if tasks]
        client.restart_workers(busy[:1])
        Event("restarted", client).set()
        return before - set(client.nthreads())

    with ThreadPoolExecutor(1) as pool:
        lost = pool.submit(restart)
        res = logistic(people, remote)
    assert len(lost.result()) == 1
    assert_frame_equal(res.feature_table(), logistic(people, genotypes).feature_table(), atol=1e-6)


def test_a_large_scan_keeps_six_digits(monkeypatch):
    people, genotypes = cohort(np.random.default_rng(1), 2000, 2100)
    series = logistic(people, genotypes).feature_table()
    monkeypatch.setattr("likelihoodist._scan.scan_fitting.suits_expansion", lambda *_: False)
    newton = logistic(people, genotypes).feature_table()
    assert_allclose(series["log_w"], newton["log_w"], rtol=0, atol=2e-6)
    assert_allclose(series["se"], newton["se"], rtol=2e-5)


@pytest.mark.parametrize("missing", [0, 0.01])
def test_threads_within_a_block_change_nothing(missing):
    rng = np.random.default_rng(2)
    people, genotypes = cohort(rng, 1999, 1100)
    values = np.where(rng.random(genotypes.shape) < missing, np.nan, genotypes)
    values[:, ::15] += people[["case"]].to_numpy()  # Several blocks' worth for Newton's method.
    alone, shared = (logistic(people, values, n_jobs=n).feature_table() for n in (1, 2))
    assert_frame_equal(alone, shared, check_exact=True)


def test_the_series_is_the_same_in_any_units():
    rng = np.random.default_rng(3)
    people, genotypes = cohort(rng, 2000, 192)
    units = np.concatenate([np.full(64, 0.01), np.full(64, 100), 10 ** rng.uniform(-9, 9, 64)])
    plain, scaled = (logistic(people, x).feature_table() for x in (genotypes, genotypes * units))
    assert_allclose(scaled["log_w"], plain["log_w"], rtol=0, atol=2e-7)
    assert_allclose(scaled["se"] * units, plain["se"], rtol=1e-6)


@pytest.mark.slow
def test_more_products_of_covariates_than_samples():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(200, 11))).add_prefix("z")
    formula = "y ~ feature + " + " + ".join(people)
    people["y"] = rng.binomial(1, 0.5, 200)
    values = np.where(rng.random((200, 4)) < 0.01, np.nan, rng.binomial(2, 0.3, (200, 4)))
    table = lk.scan(formula, people, features=values, model=sm.Logit).feature_table()
    one = lk.evidence(formula, people.assign(feature=values[:, 0]), model=sm.Logit)
    assert table.loc[0, "log_w"] == pytest.approx(one.weigh("feature != 0").log, abs=1e-7)
