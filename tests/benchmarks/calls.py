"""Time the calls that have no peer, each on a small and a large input.

Run ``python tests/benchmarks/calls.py [TEXT ...]`` on an idle machine. With some text, only the
calls whose names contain it are timed. A time includes the fit, unless the name starts with a dot.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from matplotlib.figure import Figure
from peers import best_time
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import likelihoodist as lk

LOGIT, POISSON, NEGBIN = ({"model": m} for m in (sm.Logit, sm.Poisson, sm.NegativeBinomial))
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "site"}}


def patients(rng, n):
    data = pd.DataFrame({"trt": rng.integers(2, size=n), "age": rng.normal(size=n)})
    data["dose"], data["arm"] = rng.lognormal(size=n), rng.choice(list("abcd"), n)
    data["site"] = np.arange(n) % max(n // 25, 8)
    data["rater"] = rng.integers(int(np.sqrt(n)), size=n)
    eta = 0.5 * data["trt"] + 0.4 * data["age"] + rng.normal(0, 0.7, n)[data["site"]]
    data["y"], data["case"] = rng.normal(eta), rng.binomial(1, expit(eta))
    data["count"] = rng.negative_binomial(3, 3 / (3 + np.exp(1 + eta)))
    data["time"], data["died"] = rng.weibull(1.4, n) * np.exp(eta), rng.binomial(1, 0.7, n)
    data["rate"] = rng.normal(9 * data["dose"] / (1.5 + data["dose"]), 0.6)
    return data


def regressions(rng, large):
    """80 or 40,000 rows."""
    data = patients(rng, 40_000 if large else 80)

    def fit(response, right="trt * arm + age", **options):
        return lk.evidence(f"{response} ~ {right}", data, **options)

    for name, response, options in [
        ("linear", "y", {}),
        ("logit", "case", LOGIT),
        ("negative binomial", "count", NEGBIN),
        ("clustered Poisson", "count", POISSON | CLUSTERED),
    ]:
        for call, ask in {
            "marginal_means": lambda res: res.marginal_means("arm", by="trt").summary(),
            "contrasts, fused": lambda res: res.contrasts("arm", by="trt").fuse().summary(),
            "effects of a factor": lambda res: res.effects("trt", by="arm").summary(),
            "effects of a number": lambda res: res.effects("age").summary(),
            "derive": lambda res: res.derive({"ratio": "trt / age"}).summary(),
            "term_table": lambda res: res.term_table(),
            "table": lambda res: res.table(),
            "200 predictions": lambda res: res.get_prediction(data[:200]).conf_int(),
            "summary_frame": lambda res: res.get_prediction().summary_frame(),
        }.items():
            yield f"{call}, {name}", lambda a=ask, y=response, o=options: a(fit(y, **o))
    yield "get_margeff", lambda: fit("case", "trt + age", **LOGIT).get_margeff().summary()
    yield (
        "residuals and wald_test",
        lambda: (r := fit("y")).resid_pearson + r.wald_test("age").df_num,
    )
    for model in (lk.models.Weibull, lk.models.LogLogistic, sm.PHReg):
        options = {"model": model, "status": "died"}
        yield f"{model.__name__} summary", lambda o=options: fit("time", **o).summary()
    curve = {"model": lk.models.Nonlinear, "start": {"top": 5, "half": 1}}
    doses, right = {"dose": np.linspace(0, 8, 50)}, "top * dose / (half + dose)"
    yield "Nonlinear summary", lambda: fit("rate", right, **curve).summary()
    yield "Nonlinear band", lambda: fit("rate", right, **curve).get_prediction(doses).support_int()
    yield "two_means", lambda: lk.two_means(data["y"], data["age"]).summary()
    yield "correlation", lambda: lk.correlation(data["y"], data["age"]).summary()
    yield "proportion", lambda: lk.proportion(len(data) // 3, len(data)).summary()
    yield "two_proportions", lambda: lk.two_proportions([3, 11], [len(data)] * 2).summary()


def mixed_models(rng, large):
    """80 or 5,000 rows."""
    data = patients(rng, 5000 if large else 80)
    for name, response, options in [
        ("linear", "y", {}),
        ("logit", "case", LOGIT),
        ("negative binomial", "count", NEGBIN),
    ]:

        def fit(random="(1 | site)", response=response, options=options):
            return lk.evidence(f"{response} ~ trt + arm + age + {random}", data, **options)

        for random in ("(1 | site)", "(age | site)", "(1 | site) + (1 | rater)"):
            yield f"{random} summary, {name}", lambda f=fit, r=random: f(r).summary()
        yield f"mixed contrasts, {name}", lambda f=fit: f().contrasts("arm").summary()
        yield f"mixed effects, {name}", lambda f=fit: f().effects("trt").summary()
        yield f"mixed fuse, {name}", lambda f=fit: f().fuse().summary()
        yield f"a variance's to_frame, {name}", lambda f=fit: f().profile("site Var").to_frame()


def meta_analyses(rng, large):
    """8 or 150 trials."""
    count = 150 if large else 8
    studies = pd.DataFrame({"x": rng.normal(size=count), "se": rng.uniform(0.1, 0.6, count)})
    normal = lk.from_estimates(rng.normal(0.3, np.hypot(studies["se"], 0.3)), studies["se"])
    arms = pd.DataFrame({"trial": np.arange(2 * count) // 2, "trt": np.arange(2 * count) % 2})
    arms["events"] = rng.binomial(150, 0.02 * (1 + arms["trt"]))
    options = {"by": "trial", "model": sm.GLM, "family": sm.families.Binomial()}
    sparse = lk.scan("events + I(150 - events) ~ trt", arms, **options)
    for name, res in {"normal": normal, "sparse trials": sparse}.items():
        yield f".pool summary, {name}", lambda r=res: r.pool().summary()
        yield f".pool with a moderator, {name}", lambda r=res: r.pool("~ x", studies).summary()
        yield f".pool prediction_int, {name}", lambda r=res: r.pool().prediction_int()
    yield (
        ".from_profiles",
        lambda: lk.from_profiles({j: normal.profile(j) for j in range(count)}).pool().summary(),
    )
    grouped = {"study": np.arange(count) // 2}
    yield ".pool summary, with groups", lambda: normal.pool("(1 | study)", grouped).summary()
    yield ".pool leave_one_out", lambda: normal.pool().leave_one_out()
    yield ".pool plot_funnel", lambda: normal.pool().plot_funnel()
    yield from costly_profiles(rng, large)


def costly_profiles(rng, large):
    """Three studies of 48 rows, or of 480, whose every refit is a search."""
    size = 480 if large else 48
    rows = pd.DataFrame({"study": np.arange(3 * size) // size, "x": np.arange(3 * size) % 2})
    rows["g"] = np.arange(3 * size) // 6
    mean = np.exp(1 + 0.5 * rows["x"] + rng.normal(0, 0.5, size // 2)[rows["g"]])
    rows["y"] = rng.negative_binomial(3, 3 / (3 + mean))
    rows["z"] = rows["y"] * (rng.random(3 * size) > 0.25)
    mixed = "y ~ x + (1 | g)", sm.NegativeBinomial

    def by_scan(formula, model):
        return lk.scan(formula, rows, by="study", model=model).pool().summary()

    def profiles(formula, model, name="x"):
        return {
            s: lk.evidence(formula, own, model=model).profile(name)
            for s, own in rows.groupby("study")
        }

    for name, fit in {
        "NB mixed": mixed,
        "ZINB": ("z ~ x", sm.ZeroInflatedNegativeBinomialP),
    }.items():
        yield f".pool of a scan, {name}", lambda f=fit: by_scan(*f)
        yield (
            f".pool of profiles, {name}",
            lambda f=fit: lk.from_profiles(profiles(*f)).pool().summary(),
        )
    yield ".to_frame of a variance", lambda: profiles(*mixed, "g Var")[0].to_frame()


def scans(rng, large):
    """12 samples and 500 features, or 200 and 20,000."""
    n, count = (200, 20_000) if large else (12, 500)
    data = patients(rng, n).assign(donor=np.arange(n) // 3, trt=np.arange(n) % 2)
    eta = rng.normal(0, 0.3, (n, count)) + rng.normal(0, 0.2, (n, count))[data["donor"]]
    eta += np.outer(data["trt"], rng.normal(size=count) * (rng.uniform(size=count) < 0.1))
    counts = rng.poisson(np.exp(eta + rng.normal(3, 1.5, count)))
    gappy = np.where(rng.uniform(size=eta.shape) < 0.05, np.nan, eta)
    weights, sizes = rng.uniform(0.5, 2, eta.shape), NEGBIN | {"exposure": 1}
    sets = {j: rng.choice(count, 50, replace=False) for j in range(count // 10)}

    def scan(features, right="trt + age", **options):
        return lk.scan(f"feature ~ {right}", data, features=features, term="trt", **options)

    donors = "trt + age + (1 | donor)"
    yield "scan with donors", lambda: scan(eta, donors).summary()
    yield "scan with donors and gaps", lambda: scan(gappy, donors).summary()
    yield "scan of 50 with donors", lambda: scan(eta[:, :50], donors).summary()
    yield "scan of 20 counts with donors", lambda: scan(counts[:, :20], donors, **sizes).summary()
    yield "scan with weights and gaps", lambda: scan(gappy, weights=weights, model=sm.WLS).summary()
    yield "scan with clusters", lambda: scan(eta, **CLUSTERED).fuse().summary()
    yield (
        "scan with HC3, Poisson",
        lambda: scan(counts, cov_type="HC3", exposure=1, **POISSON).summary(),
    )
    yield "size_factors", lambda: lk.size_factors(counts)
    for name, features, options in [("linear", gappy, {}), ("counts", counts, sizes)]:
        res = scan(features, **options)
        yield f"scan and fuse, {name}", lambda x=features, o=options: scan(x, **o).fuse().summary()
        yield f"latent, {name}", lambda x=features, o=options: scan(x, latent="auto", **o).summary()
        yield f".enrichment, {name}", lambda r=res: r.enrichment(sets).fuse().summary()
        yield f".shrink, {name}", lambda x=features, o=options: scan(x, **o).shrink()
        yield f".with_term, {name}", lambda r=res: r.with_term("age").summary()


def monitored(rng, large):
    """5 looks at 200 rows, or 100 at a million. The Cox model has a tenth of the million."""
    rows, looks = (1_000_000, 100) if large else (200, 5)
    data = patients(rng, rows).assign(look=np.arange(rows) % looks)
    for name, response, some, options in [
        ("linear", "y", data, {}),
        ("logit", "case", data, LOGIT),
        ("Cox", "time", data[:100_000], {"model": sm.PHReg, "status": "died"}),
    ]:
        monitor = partial(lk.monitor, f"{response} ~ trt", some, by="look", effect=0.5, **options)
        yield f"monitor, {name}", lambda run=monitor: run().summary()


def dependent_data(rng, large):
    """120 or 6,000 rows, with four visits for each patient."""
    data = patients(rng, n := 6000 if large else 120)
    data["id"], data["visit"] = np.divmod(np.arange(n), 4)
    data["trt"], data["grade"] = data["id"] % 2, np.digitize(data["y"], [-0.5, 0.5, 1.5])
    seen = data[rng.random(n) > 0.15]
    gaps = rng.random(n) < 0.2
    imputed = [data.assign(age=data["age"].mask(gaps, rng.normal(size=n))) for _ in range(10)]
    for term in ("us", "ar1"):
        fit = partial(lk.evidence, f"y ~ trt * C(visit) + {term}(visit | id)", seen)
        yield f"visits, {term}", lambda f=fit: f().summary()
        yield f"visits, {term} contrasts", lambda f=fit: f().contrasts("trt", by="visit").summary()
    for name, formula, options in [
        ("linear", "y ~ trt + arm + age", {}),
        ("logit", "case ~ trt + arm + age", LOGIT),
        ("mixed", "y ~ trt + arm + age + (1 | site)", {}),
    ]:
        fit = partial(lk.evidence, formula, imputed, **options)
        yield f"imputations, {name}", lambda f=fit: f().summary()
        yield f"imputations, {name} effects", lambda f=fit: f().effects("trt").summary()
    for name, response, options in [
        ("linear", "y", {}),
        ("ordinal", "grade", {"model": OrderedModel}),
        ("zero-inflated", "count", {"model": sm.ZeroInflatedPoisson}),
        ("Weibull", "time", {"model": lk.models.Weibull, "status": "died"}),
    ]:
        fit = partial(lk.evidence, f"{response} ~ trt + age + (1 | site)", data, **options)
        yield f"family, {name} table", lambda f=fit: f().table(alpha=0.05)
        yield f"family, {name} group_effects", lambda f=fit: f().group_effects()
    icc = {"icc": "`site Var` / (`site Var` + scale)"}
    yield "family, ICC", lambda: lk.evidence("y ~ age + (1 | site)", data).derive(icc).summary()
    panel = partial(lk.evidence, "y ~ age + dose", seen, absorb=["id", "visit"], **CLUSTERED)
    yield "absorb", lambda: panel().summary()


def scan_members(rng, large):
    """12 samples and 500 features, or 60 and 20,000."""
    n, count = (60, 20_000) if large else (12, 500)
    data = {"arm": np.resize(list("abc"), n), "age": rng.normal(size=n)}
    for name, options in [("linear", {}), ("counts", NEGBIN | {"exposure": 1})]:
        one, two = (
            lk.scan("feature ~ arm + age", data, features=values, term="age", **options)
            for values in rng.negative_binomial(8, rng.uniform(0.02, 0.6, count), (2, n, count))
        )
        yield f".member contrasts, {name}", lambda r=one: r.contrasts("arm")
        yield f".member joint coefs, {name}", lambda r=one: r.with_term(["arm", "age"]).coefs
        yield f".member feature, {name}", lambda r=one: r.feature(7).summary()
        yield f".member plot_feature, {name}", lambda r=one: r.plot_feature(7, ax=Figure().gca())
        for needed in (None, 2):
            combined = partial(lk.combine, {"one": one, "two": two}, at_least=needed)
            yield f".combine {needed}, {name}", lambda c=combined: c().fuse().summary()


KINDS = regressions, mixed_models, meta_analyses, scans, monitored, dependent_data, scan_members


def calls(large):
    for kind in KINDS:
        yield from kind(np.random.default_rng(large), large)


def main(wanted):
    warnings.simplefilter("ignore", lk.EvidenceWarning)
    print("| Call | Small, s | Large, s |\n|---|--:|--:|")
    for (name, small), (_, large) in zip(calls(0), calls(1), strict=True):
        if not wanted or any(text in name for text in wanted):
            seconds = (best_time(job, 0.3)[0] for job in (small, large))
            print(f"| {name} |", " | ".join(f"{own:.3f}" for own in seconds), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
