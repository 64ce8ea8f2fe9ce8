"""Refits of a regression to every subset of some of its terms.

Subset s keeps term j if bit j of s is set. A linear model needs no refits: dropping a term
conditions the normal distribution of the other estimates, which is a sweep of their covariance.
"""

import numpy as np

from likelihoodist._errors import InputError
from likelihoodist._evidence.terms import Terms
from likelihoodist._progress import progress_bar
from likelihoodist._solvers.region import Region
from likelihoodist._types import Floats, Ints

MOST_LINEAR_TERMS, MOST_TERMS = 22, 16


def refuse_too_many(terms: Terms, size: int) -> None:
    """Refuse a search through too many subsets."""
    limit = MOST_LINEAR_TERMS if terms.regression.likelihood.quadratic else MOST_TERMS
    if size > limit:
        raise InputError(
            f"Fusing {size} terms exactly takes 2**{size} fits, and the limit for this model is "
            f"{limit} terms. Pass `subset` with the terms that you set out to weigh, chosen "
            "before seeing their results (the others stay in the model), or split them by `groups`."
        )


def subset_fits(
    terms: Terms, members: Ints, held: tuple[Floats, Floats], watched: Floats
) -> tuple[Floats, Floats]:
    """Return each subset's log ratio, and ``watched @ u`` at its fit.

    The equations `held`, as rows and values in u, apply to every subset.
    """
    regression, fit = terms.regression, terms.fit
    term_rows, term_values, owned = terms.equations(members)
    rows, values = np.vstack([held[0], term_rows]), np.concatenate([held[1], term_values])
    n_held, widths, centre = len(held[1]), terms.df[members], fit.peak.u
    everything = np.vstack([rows, watched])
    means = everything @ centre - np.append(values, np.zeros(len(watched)))

    def swept(root: Floats) -> tuple[Floats, Floats]:
        spread = everything @ root
        return _sweep(means, spread @ spread.T, n_held, widths)

    if regression.likelihood.quadratic and _well_conditioned(rows):
        distances, seen = swept(fit.root)
        drops = distances / 2
    else:
        total = 2 ** len(members)
        drops, seen = np.empty(total), np.empty((len(watched), total))
        batch = 512 if fit.summit is not None and regression.likelihood.unimodal else 8
        batch = max(1, min(batch, 4_000_000 // max(rows.size, 1)))
        # Subsets of one size are solved together.
        order = np.argsort(np.bitwise_count(np.arange(total)), kind="stable")
        with progress_bar(total, "fits") as bar:
            for first in range(0, total, batch):
                subsets = order[first : first + batch]
                dropped = (subsets[:, None] >> np.arange(len(members))) & 1 == 0
                chosen = np.hstack([np.ones((len(subsets), n_held), dtype=bool), dropped @ owned])
                drops[subsets], points = fit.on_flats(rows, values, chosen)
                seen[:, subsets] = watched @ points.T
                bar.update(len(subsets))
    if regression.robust is None:
        return regression.log_ratio(drops), seen
    if np.isnan(regression.robust_factor(Region.flat(rows, values))):
        raise InputError(
            "These terms have no joint robust covariance: there are too few clusters for them. "
            "Fuse fewer terms with `subset`."
        )
    robust, model = swept(regression.robust_root())[0], swept(fit.root)[0]
    return regression.log_ratio(drops, np.where(model > 0, robust / model, 1.0)), seen


def _well_conditioned(rows: Floats) -> bool:
    """Tell whether sweeps, which square the condition number, keep enough digits."""
    unit = rows / np.linalg.norm(rows, axis=1)[:, None]
    return bool(np.linalg.eigvalsh(unit @ unit.T).min(initial=1) > 1e-7)


def _sweep(means: Floats, covariance: Floats, n_held: int, widths: Ints) -> tuple[Floats, Floats]:
    """Return each subset's squared Wald distance, and the means of the variables left over."""
    # The last axis runs over subsets, and doubles with each term.
    state = (np.zeros(1), means[:, None], covariance[:, :, None])

    def zeroed(state: tuple[Floats, Floats, Floats], count: int) -> tuple[Floats, Floats, Floats]:
        distance, mean, spread = state
        for _ in range(count):
            slope = spread[1:, 0] / spread[0, 0]
            distance = distance + mean[0] ** 2 / spread[0, 0]
            mean, spread = (
                mean[1:] - slope * mean[0],
                spread[1:, 1:] - slope[:, None] * spread[0, 1:],
            )
        return distance, mean, spread

    state = zeroed(state, n_held)
    for width in widths:
        kept = (state[0], state[1][width:], state[2][width:, width:])
        distance, mean, spread = (
            np.concatenate(pair, axis=-1) for pair in zip(zeroed(state, width), kept, strict=True)
        )
        state = (distance, mean, spread)
    return state[0], state[1]
