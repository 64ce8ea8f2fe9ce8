"""Large linear mixed models, beside lmerTest's fit and summary. `speed.py` says what a job is."""

import io
import subprocess

import numpy as np
import pandas as pd
from peers import in_r

import likelihoodist as lk


def beside_lmertest(job, formula, data, goal, *, summary=False):
    """lmerTest's t is REML's without Kenward and Roger's inflation, which is slight here."""

    def ours():
        res = lk.evidence(formula, data)
        return res, str(res.summary()) if summary else res.feature_table()

    def gap(ours, theirs):
        """The largest gap in a fixed effect's interval ends, as a share of its width."""
        theirs = np.reshape(theirs, (2, -1)).T
        ends = ours[0].conf_int().to_numpy()[: len(theirs)]
        return (np.abs(ends - theirs) / np.diff(theirs)).max()

    return ours, [("lmerTest", goal, lambda: in_r(job, data), gap, 5e-3)]


def course_ratings(rng, size):
    """lme4's InstEval, which R is asked for since it is under the GPL.

    Other sizes take a share of the students, with further copies of them if need be.
    """
    command = ["Rscript", "-e", "write.csv(lme4::InstEval, row.names = FALSE)"]
    data = pd.read_csv(io.BytesIO(subprocess.run(command, check=True, capture_output=True).stdout))
    count = data["s"].max()
    data = pd.concat([data.assign(s=data["s"] + i * count) for i in range(int(np.ceil(size)))])
    data = data.loc[data["s"] <= size * count, ["y", "service", "s", "d"]].reset_index(drop=True)
    return beside_lmertest("course_ratings", "y ~ service + (1 | s) + (1 | d)", data, 2)


def with_response(rng, data, deviations):
    """Add a predictor, and a response with an intercept for each level of some factors."""
    data["x"] = rng.normal(size=len(data))
    data["y"] = rng.normal(0.1 * data["x"])
    for levels, deviation in deviations:
        data["y"] += rng.normal(0, deviation, levels.max() + 1)[levels]
    return data


def crossed_unequal(rng, size):
    """The levels' sizes are log-normal, and run from one row to a thousand or so."""
    shares = [rng.lognormal(0, 1.3, int(count * size)) for count in (1500, 600)]
    g, h = (rng.choice(len(p), int(30_000 * size), p=p / p.sum()) for p in shares)
    data = with_response(rng, pd.DataFrame({"g": g, "h": h}), [(g, 0.7), (h, 0.4)])
    return beside_lmertest("crossed_unequal", "y ~ x + (1 | g) + (1 | h)", data, 2)


def nested_groups(rng, size):
    """Eight groups of 500 subgroups, which have one to seven rows."""
    count = int(500 * size)
    cells = np.repeat(np.arange(8 * count), rng.integers(1, 8, 8 * count))
    data = pd.DataFrame({"a": cells // count, "b": cells % count})
    data = with_response(rng, data, [(cells // count, 0.5), (cells, 0.7)])
    return beside_lmertest("nested_groups", "y ~ x + (1 | a/b)", data, 2)


def trials(rng, size):
    """Each subject sees nearly every item, in one of two conditions."""
    subject, item = np.indices((int(144 * size), 96)).reshape(2, -1)
    kept = rng.random(len(item)) < 0.94
    subject, item = subject[kept], item[kept]
    data = pd.DataFrame({"subject": subject, "item": item, "c": (subject + item) % 2 - 0.5})
    return with_response(rng, data, [(subject, 0.6), (item, 0.3)])


def subjects_items(rng, size):
    formula = "y ~ x + c + (1 | subject) + (1 | item)"
    return beside_lmertest("subjects_items", formula, trials(rng, size), 1, summary=True)


def subjects_items_slopes(rng, size, deviations=(0.3, 0.2)):
    data = trials(rng, size)
    for name, deviation in zip(("subject", "item"), deviations, strict=True):
        data["y"] += data["c"] * rng.normal(0, deviation, data[name].max() + 1)[data[name]]
    formula = "y ~ x + c + (c | subject) + (c | item)"
    return beside_lmertest("subjects_items_slopes", formula, data, 1, summary=True)


def subjects_items_singular(rng, size):
    """The items have no slopes in truth, so the fit is often on the boundary."""
    return subjects_items_slopes(rng, size, (0.3, 0.0))


JOBS = [
    course_ratings,
    crossed_unequal,
    nested_groups,
    subjects_items,
    subjects_items_slopes,
    subjects_items_singular,
]
