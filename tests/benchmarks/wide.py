"""Time each public feature, for each model class, on a small and a large input.

Run ``python tests/benchmarks/wide.py [classes] [hard_cases] [others]``. Each time is that of
one call.
"""

import io
import subprocess
import sys
import time
import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import signal, special, stats
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.discrete import conditional_models, truncated_model
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import likelihoodist as lk

FAMILIES = sm.families


class Student(GenericLikelihoodModel):
    start_params = np.zeros(7)

    def loglikeobs(self, params):
        residuals = (self.endog - self.exog @ params[:-1]) / np.exp(params[-1])
        return stats.t.logpdf(residuals, 5) - params[-1]


CLASSES = {
    "OLS": ("y", sm.OLS, {}),
    "Logit": ("case", sm.Logit, {}),
    "Probit": ("case", sm.Probit, {}),
    "Poisson": ("count", sm.Poisson, {}),
    "Poisson, clustered": (
        "count",
        sm.Poisson,
        {"cov_type": "cluster", "cov_kwds": {"groups": "g"}},
    ),
    "Gamma": ("amount", sm.GLM, {"family": FAMILIES.Gamma(FAMILIES.links.Log())}),
    "Tweedie": ("claim", sm.GLM, {"family": FAMILIES.Tweedie(var_power=1.5)}),
    "NegativeBinomial": ("count", sm.NegativeBinomial, {}),
    "NegativeBinomialP, p = 1": ("count", sm.NegativeBinomialP, {"p": 1}),
    "GeneralizedPoisson": ("count", sm.GeneralizedPoisson, {}),
    "Zero-inflated Poisson": ("sparse", sm.ZeroInflatedPoisson, {}),
    "Zero-inflated NB": ("sparse", sm.ZeroInflatedNegativeBinomialP, {}),
    "Zero-inflated NB, with a covariate": (
        "sparse",
        sm.ZeroInflatedNegativeBinomialP,
        {"exog_infl": "a"},
    ),
    "Truncated NB": ("count", truncated_model.TruncatedLFNegativeBinomialP, {}),
    "Hurdle NB": ("sparse", truncated_model.HurdleCountModel, {"dist": "negbin"}),
    "MNLogit": ("level", sm.MNLogit, {}),
    "OrderedModel": ("level", OrderedModel, {}),
    "BetaModel": ("share", BetaModel, {}),
    "PHReg": ("amount", sm.PHReg, {"status": "case"}),
    "Weibull": ("amount", lk.models.Weibull, {"status": "case"}),
    "LogNormal": ("amount", lk.models.LogNormal, {"status": "case"}),
    "LogLogistic": ("amount", lk.models.LogLogistic, {"status": "case"}),
    "ConditionalLogit": ("case", conditional_models.ConditionalLogit, {"groups": "g"}),
    "ConditionalPoisson": ("count", conditional_models.ConditionalPoisson, {"groups": "g"}),
    "MixedLM, intercept": ("grouped", sm.MixedLM, {"groups": "g"}),
    "MixedLM, slope": ("grouped", sm.MixedLM, {"groups": "g", "re_formula": "~a"}),
    "ARIMA(1, 0, 1)": ("series", sm.tsa.ARIMA, {"order": (1, 0, 1)}),
    "A user's t regression": ("y", Student, {}),
}


def table(rng, rows):
    data = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    data["f"], data["g"] = rng.choice(list("uvw"), rows), np.arange(rows) // 10
    eta = 0.5 * data["a"] - 0.2 * data["b"] + 0.3 * (data["f"] == "v")
    level, slope = rng.normal(size=(2, rows))[:, data["g"]]
    count = rng.negative_binomial(3, 3 / (3 + np.exp(1 + eta)))
    return data.assign(
        y=eta + rng.standard_t(5, rows),
        case=rng.binomial(1, special.expit(eta)),
        count=count,
        sparse=count * rng.binomial(1, 0.7, rows),
        amount=rng.gamma(3, np.exp(eta)),
        claim=rng.gamma(count, 1.0),
        level=np.digitize(eta + rng.logistic(size=rows), [-1, 0, 1]),
        share=rng.beta(9 * special.expit(eta), 9 * special.expit(-eta)),
        grouped=eta + level + 0.5 * slope * data["a"] + rng.normal(size=rows),
        series=eta + signal.lfilter([1, 0.4], [1, -0.6], rng.normal(size=rows)),
    )


def timed(job):
    start = time.perf_counter()
    answer = job()
    return f"{time.perf_counter() - start:.2f}", answer


def draw(figure):
    figure.savefig(io.BytesIO())
    plt.close(figure)


def one_class(data, response, model, options):
    seconds, res = timed(
        lambda: lk.evidence(f"{response} ~ a + b + c + f", data, model=model, **options)
    )
    a, b, c = (
        f"`{next(n for n in res.params.index[::-1] if n.split(':')[-1] == x)}`" for x in "abc"
    )
    jobs = [
        lambda: str(res.summary()),
        lambda: res.weigh(f"{a} > 0.6 and abs({b}) < 0.1 or {c} - {b} > 1"),
        lambda: draw(res.profile(a).plot()),
        lambda: res.fuse(subset=["a", "b", "c", "f"]).feature_table(),
    ]
    return [seconds, *(timed(job)[0] for job in jobs)]


def classes():
    print("| Class | Fit | `summary` | `weigh` | Profile plot | `fuse` |\n" + "|---" * 6 + "|")
    sizes = [table(np.random.default_rng(rows), rows) for rows in (100, 1000, 10_000)]
    draw(lk.evidence("y ~ a", sizes[0]).plot())  # Imports are timed apart.
    for name, declaration in CLASSES.items():
        cells = zip(*(one_class(data, *declaration) for data in sizes), strict=True)
        print(f"| {name} |", " | ".join(map(", ".join, cells)), "|", flush=True)


def hard_cases():
    print("| Case | Seconds |\n|---|--:|")
    rng = np.random.default_rng(0)
    small, large = table(rng, 50), table(rng, 1000)
    large["poisson"] = rng.poisson(np.exp(1 + large["a"] / 2))
    cases = {
        "Zero-inflated NB of Poisson counts, 1,000 rows": (large, "poisson", "Zero-inflated NB"),
        "Hurdle NB, 20 rows": (small[:20], "sparse", "Hurdle NB"),
        "Zero-inflated NB, with a covariate, 50 rows": (
            small,
            "sparse",
            "Zero-inflated NB, with a covariate",
        ),
        "ARIMA(1, 0, 1) of white noise, 50 rows": (small, "y", "ARIMA(1, 0, 1)"),
    }
    for name, (data, response, kind) in cases.items():
        _, model, options = CLASSES[kind]
        res = lk.evidence(f"{response} ~ a + b + c + f", data, model=model, **options)
        print(f"| {name} | {timed(res.summary)[0]} |", flush=True)
    for count in (30, 120, 300):
        data = table(rng, 4 * count).assign(site=np.arange(4 * count) // 4)
        res = lk.evidence("case ~ a + C(site)", data, model=sm.Logit, adjust=False)
        print(f"| Logit, {count} levels of 4 rows | {timed(res.summary)[0]} |", flush=True)
    for rows in (300, 3000, 30_000):
        options = {"data": table(rng, rows), "model": conditional_models.ConditionalLogit}

        def job(options=options):
            return lk.evidence("case ~ a + b", groups="f", **options).summary()

        print(f"| ConditionalLogit, 3 strata, {rows:,} rows | {timed(job)[0]} |", flush=True)


def other_jobs(rng, scale):
    """Yield each job's name and call, with inputs of the usual size times `scale`."""
    tall, levels = table(rng, 100_000 * scale), table(rng, 2000 * scale)
    levels["site"] = rng.integers(0, 200, len(levels))
    samples, count = table(rng, 40), 5000 * scale
    values = rng.normal(size=(40, count))
    gappy = np.where(rng.uniform(size=values.shape) < 0.1, np.nan, values)
    counts = rng.negative_binomial(5, 0.2, (40, count))
    estimates = lk.from_estimates(rng.normal(size=2000 * scale) * 1.2, 1.0)
    sets = {s: rng.choice(2000 * scale, 100, replace=False).tolist() for s in range(500 * scale)}
    terms = pd.DataFrame(rng.normal(size=(1000 * scale, 20))).add_prefix("x")
    right = list(terms)
    terms["y"] = terms["x0"] + rng.logistic(size=len(terms))

    def scan(features, **options):
        return lk.scan("feature ~ a + f", samples, features=features, term="a", **options)

    yield (
        "Logit `summary`, 100,000 rows",
        lambda: lk.evidence("case ~ a + b + c + f", tall, model=sm.Logit).summary(),
    )
    yield "OLS `summary`, 100,000 rows", lambda: lk.evidence("y ~ a + b + c + f", tall).summary()
    yield (
        "Poisson `summary`, 200 levels, 2,000 rows",
        lambda: lk.evidence("count ~ a + C(site)", levels, model=sm.Poisson).summary(),
    )
    yield (
        "A ratio's support set, 2,000 rows",
        lambda: (
            lk.evidence("case ~ a + b", levels, model=sm.Logit)
            .profile(lambda b: b["b"] / b["a"])
            .support_set()
        ),
    )
    yield (
        "Two survival curves with their bands, 2,000 rows",
        lambda: (
            lk.evidence("amount ~ a", levels, model=lk.models.Weibull, status="case")
            .get_prediction({"a": [-1, 1]}, time=np.linspace(0, 10, 50))
            .support_int()
        ),
    )
    yield (
        "Nonlinear `summary`, 2,000 rows",
        lambda: lk.evidence(
            "amount ~ top * exp(rate * a) + slope * b",
            levels,
            model=lk.models.Nonlinear,
            start={"top": 1, "rate": 0, "slope": 0},
        ).summary(),
    )
    yield (
        "Intervals of 500 predictions, 2,000 rows",
        lambda: (
            lk.evidence("case ~ a + f", levels, model=sm.Logit)
            .get_prediction(levels[:500])
            .support_int()
        ),
    )
    yield "Linear scan with gaps, 5,000 features", lambda: scan(gappy).feature_table()
    yield (
        "Poisson scan and `support_int`, 5,000 features",
        lambda: scan(counts, model=sm.Poisson).support_int(),
    )
    yield (
        "NB scan and `support_int`, 5,000 features",
        lambda: scan(counts, model=sm.NegativeBinomial).support_int(),
    )
    yield (
        "Logit scan `by` 1,000 groups of 100",
        lambda: lk.scan(
            "case ~ a", tall.assign(g=tall["g"] // 10), by="g", model=sm.Logit
        ).feature_table(),
    )
    yield "Linear scan, `fuse` and `summary`, 5,000 features", lambda: scan(values).fuse().summary()
    yield "Fused `aggregate_table`, 500 sets of 100", lambda: estimates.fuse().aggregate_table(sets)
    yield "`fuse_sets`, 500 sets of 100", lambda: estimates.fuse_sets(sets)
    yield (
        "`fuse`, 20 linear terms, 1,000 rows",
        lambda: lk.evidence(f"y ~ {' + '.join(right)}", terms).fuse().feature_table(),
    )
    yield (
        "`fuse`, 12 logistic terms, 1,000 rows",
        lambda: (
            lk.evidence(f"I(y > 0) ~ {' + '.join(right[:12])}", terms, model=sm.Logit)
            .fuse()
            .feature_table()
        ),
    )


def peak_memory(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 2**20:.0f}"


def others():
    print("| Job | Seconds | At 10 times the size | Peak MiB | At 10 times |\n" + "|---" * 5 + "|")
    pairs = zip(
        *(other_jobs(np.random.default_rng(scale), scale) for scale in (1, 10)), strict=True
    )
    for (name, small), (_, large) in pairs:
        cells = [timed(small)[0], timed(large)[0], peak_memory(small), peak_memory(large)]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    for module in ("likelihoodist", "statsmodels.api"):
        command = [sys.executable, "-c", f"import {module}"]
        print(
            f"| `import {module}` | {timed(lambda c=command: subprocess.run(c, check=True))[0]} | "
            "| | |"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["classes", "hard_cases", "others"]:
        {"classes": classes, "hard_cases": hard_cases, "others": others}[part]()
