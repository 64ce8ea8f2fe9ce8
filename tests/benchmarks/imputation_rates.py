"""False alarms and coverage of `evidence` on multiple imputations, in small studies.

Run ``python tests/benchmarks/imputation_rates.py [--replicates 400] [SCENARIO ...]``.

Values go missing at random, and are drawn from their posterior under a model that is right or
nearly so. A scenario takes a random generator and an effect, which is the true value of ``x``, and
returns the result. Each is run without an effect, for false alarms at 5%, and with one, for the
coverage of its 95% interval. A joint scenario tests all its terms, and has no coverage.
"""

import argparse

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special

import likelihoodist as lk


def normal_imputations(rng, data, name, predictors, m=5, share=0.3):
    """Hide a share of one column, and draw it from a linear regression on the predictors."""
    hidden = np.argsort(np.argsort(-rng.random(len(data)))) < share * len(data)
    design = np.column_stack([np.ones(len(data)), predictors])
    seen, values = design[~hidden], data[name].to_numpy()
    best, (squares,), rank, _ = np.linalg.lstsq(seen, values[~hidden])
    root = np.linalg.cholesky(np.linalg.inv(seen.T @ seen))
    frames = []
    for _ in range(m):
        spread = np.sqrt(squares / rng.chisquare(len(seen) - rank))
        drawn = design @ (best + spread * root @ rng.normal(size=rank))
        drawn += spread * rng.normal(size=len(data))
        frames.append(data.assign(**{name: np.where(hidden, drawn, values)}))
    return frames


def covariates(rng, n):
    z = rng.normal(size=n)
    return pd.DataFrame({"x": 0.5 * z + rng.normal(size=n), "z": z})


def linear(rng, effect, **options):
    """20 rows, 30% of x missing, 5 imputations."""
    data = covariates(rng, 20)
    data["y"] = rng.normal(effect * data["x"] + data["z"])
    frames = normal_imputations(rng, data, "x", data[["y", "z"]])
    return lk.evidence("y ~ x + z", frames, **options)


def robust(rng, effect):
    """The same, with HC3."""
    return linear(rng, effect, cov_type="HC3")


def joint(rng, effect, size=4):
    """4 terms together, 60 rows, 40% of y missing, 5 imputations."""
    data = pd.DataFrame(rng.normal(size=(15 * size, size))).add_prefix("x")
    frames = normal_imputations(
        rng, data.assign(y=rng.normal(size=len(data))), "y", data, share=0.4
    )
    return lk.evidence("y ~ " + " + ".join(data), frames)


def joint_of_ten(rng, effect):
    """10 terms together, 150 rows, 40% of y missing, 5 imputations."""
    return joint(rng, effect, 10)


def logistic(rng, effect):
    """50 rows, 30% of x missing, 5 imputations."""
    data = covariates(rng, 50)
    data["y"] = 1 * (rng.logistic(size=50) < effect * data["x"] + 0.5 * data["z"] - 0.5)
    frames = normal_imputations(rng, data, "x", data[["y", "z"]])
    return lk.evidence("y ~ x + z", frames, model=sm.Logit)


def sparse_table(rng, effect):
    """15 treated and 45 not, a risk of 20%, 30% of outcomes missing, 10 imputations."""
    x = 1 * (np.arange(60) < 15)
    y, hidden = 1 * (rng.random(60) < special.expit(effect * x - 1.4)), rng.random(60) < 0.3
    counts = np.bincount(2 * x[~hidden] + y[~hidden], minlength=4).reshape(2, 2) + 0.5
    drawn = (rng.random(60) < rng.beta(counts[:, 1], counts[:, 0])[x] for _ in range(10))
    frames = [{"x": x, "y": np.where(hidden, one, y)} for one in drawn]
    return lk.evidence("y ~ x", frames, model=sm.Logit)


def cox(rng, effect):
    """50 subjects, a third censored, 30% of x missing, 5 imputations (White and Royston, 2009)."""
    data = covariates(rng, 50)
    life = rng.exponential(np.exp(-effect * data["x"] - 0.5 * data["z"]))
    data["time"] = np.minimum(life, end := rng.exponential(2, 50))
    data["seen"] = 1 * (life < end)
    data = data.sort_values("time")
    hazard = (data["seen"] / np.arange(50, 0, -1)).cumsum()
    frames = normal_imputations(rng, data, "x", data[["seen", "z"]].assign(hazard=hazard))
    return lk.evidence("time ~ x + z", frames, model=sm.PHReg, status="seen")


def grouped_imputations(rng, effect, m=5, thinning=25):
    """Return 10 groups of 5 rows, half of them treated, with 30% of y drawn by a Gibbs sampler.

    An imputer with a fixed effect for each group would overstate the variance between them.
    """
    g, arm = np.arange(50) // 5, np.arange(10) % 2
    y = rng.normal(effect * arm[g] + 0.7 * rng.normal(size=10)[g])
    seen, frames = rng.permutation(50) >= 15, []
    sizes, sums = np.bincount(g, seen), np.bincount(g, seen * y)
    means, within, between = np.zeros(2), 1.0, 1.0
    for step in range(1, thinning * (m + 1) + 1):
        precision = sizes / within + 1 / between
        levels = rng.normal((sums / within + means[arm] / between) / precision, precision**-0.5)
        means = rng.normal(np.bincount(arm, levels) / 5, np.sqrt(between / 5))
        between = ((levels - means[arm]) ** 2).sum() / rng.chisquare(9)
        within = ((y - levels[g])[seen] ** 2).sum() / rng.chisquare(35)
        if step > thinning and not step % thinning:
            drawn = np.where(seen, y, rng.normal(levels[g], np.sqrt(within)))
            frames.append({"g": g, "x": arm[g], "y": drawn})
    return frames


def mixed(rng, effect):
    """10 groups of 5, an effect between them, 30% of y missing, 5 imputations."""
    return lk.evidence("y ~ x + (1 | g)", grouped_imputations(rng, effect))


def clustered(rng, effect):
    """The same, with a clustered variance."""
    frames = grouped_imputations(rng, effect)
    return lk.evidence("y ~ x", frames, cov_type="cluster", cov_kwds={"groups": "g"})


SCENARIOS = {
    linear: 0.7,
    robust: 0.7,
    joint: None,
    joint_of_ten: None,
    logistic: 1.0,
    sparse_table: -1.5,
    cox: 0.5,
    mixed: 1.0,
    clustered: 1.0,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=[one.__name__ for one in SCENARIOS])
    parser.add_argument("--replicates", type=int, default=400)
    options = parser.parse_args()
    print("| Scenario | Design | False alarms | Coverage |\n" + "|---" * 4 + "|")
    for scenario, effect in SCENARIOS.items():
        if scenario.__name__ not in options.scenarios:
            continue
        rng, runs = np.random.default_rng(0), range(options.replicates)
        if effect is None:
            alarms = [scenario(rng, 0).weigh(lk.any_of()).pvalue < 0.05 for _ in runs]
            coverage = ""
        else:
            alarms = [scenario(rng, 0).weigh("x != 0").pvalue < 0.05 for _ in runs]
            # The interval ends where this p-value is 0.05.
            covered = [scenario(rng, effect).weigh(f"x != {effect}").pvalue > 0.05 for _ in runs]
            coverage = f"{np.mean(covered):.1%}"
        cells = scenario.__name__, scenario.__doc__, f"{np.mean(alarms):.1%}", coverage
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
