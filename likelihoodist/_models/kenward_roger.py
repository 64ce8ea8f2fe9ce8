"""How uncertain the covariance of a linear model's fixed effects is, when V is estimated.

As Kenward and Roger (1997) use it, the responses' covariance is linear in the variance parameters:
V = sum of theta_k V_k. The fixed effects have the covariance Phi = (X' V^-1 X)^-1, whose
derivatives are Phi P_k Phi with P_k = X' V^-1 V_k V^-1 X. A variance that is estimated as 0 is
still uncertain, and still costs degrees of freedom.

Nothing here depends on the structure of V. A model supplies an `Expansion`, which has all that is
needed for this, and for the first two derivatives of its likelihood. One with too many variance
parameters to hold a matrix for each pair of them calls `fixed_covariance` itself.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from likelihoodist._likelihoods.likelihood import FixedCovariance
from likelihoodist._types import Floats

_UNINFORMED = 1e-10  # If the fixed effects leave a smaller share of some information, it is none.


class Expansion(NamedTuple):
    """Traces and cross-products at one V, for columns D = [X, y] @ `basis`, from `gls_basis`."""

    nobs: int
    log_det: float  # log |V|.
    basis: Floats
    traces: Floats  # tr(V^-1 V_k).
    trace_products: Floats  # tr(V^-1 V_k V^-1 V_l).
    products: Floats  # D' V^-1 D.
    first: Floats  # D' V^-1 V_k V^-1 D.
    second: Floats  # D' V^-1 V_k V^-1 V_l V^-1 D.

    def with_scale(self) -> "Expansion":
        """Add V itself as the last of the V_k, since a free scale multiplies it."""
        count, first = len(self.traces), np.concatenate([self.first, self.products[None]])
        traces = np.append(self.traces, self.nobs)
        trace_products = np.empty((count + 1, count + 1))
        second = np.empty((count + 1, *first.shape))
        trace_products[:-1, :-1], second[:-1, :-1] = self.trace_products, self.second
        trace_products[-1] = trace_products[:, -1] = traces
        second[-1] = second[:, -1] = first
        return self._replace(
            traces=traces, trace_products=trace_products, first=first, second=second
        )


def gls_basis(products: Floats) -> Floats:
    """Return the matrix that turns [X, y] into columns whose Phi is the identity, and residuals.

    `products` is [X, y]' V^-1 [X, y]. Far out it can underflow, and then the result is NaN.
    """
    basis = np.eye(len(products))
    try:
        basis[:-1, :-1] = root = np.linalg.inv(np.linalg.cholesky(products[:-1, :-1])).T
    except np.linalg.LinAlgError:
        return basis * np.nan
    basis[:-1, -1] = -root @ (products[:-1, -1] @ root)
    return basis


class Scoring(NamedTuple):
    """The covariance at some variances, and their next step of REML's Fisher scoring."""

    covariance: FixedCovariance
    step: Floats  # The multiple of each V_k to add to V.
    gain: float  # Twice the gain in log-likelihood that the step expects.


def kenward_roger(expansion: Expansion, scale: float = 1.0) -> Scoring:
    """Return the fixed effects' covariance, if the responses' is `scale` times V."""
    root, slopes = expansion.basis[:-1, :-1] * np.sqrt(scale), expansion.first[:, :-1, :-1]
    # These are Kenward and Roger's Q_kl - P_k Phi P_l, in coordinates where Phi is the identity.
    left = expansion.second[:, :, :-1, :-1] - slopes[:, None] @ slopes
    known_effects = expansion.trace_products
    lost = 2 * np.einsum("klii->kl", left) + np.einsum("kij,lij->kl", slopes, slopes)
    covariance, steps = fixed_covariance(
        root,
        slopes,
        (known_effects - lost) / 2,
        np.diag(known_effects),
        lambda steps: np.tensordot(steps.T @ steps, left, 2),
    )
    traces = expansion.traces - np.einsum("kii->k", slopes)
    score = steps @ (expansion.first[:, -1, -1] / scale - traces) / 2
    return Scoring(covariance, score @ steps, float(score @ score))


def fixed_covariance(
    root: Floats,
    slopes: Floats,
    information: Floats,
    sizes: Floats,
    bias: Callable[[Floats], Floats],
) -> tuple[FixedCovariance, Floats]:
    """Return the covariance, and the variance parameters' independent errors, in rows.

    Phi is ``root @ root.T``, and `slopes` are the P_k in coordinates where it is the identity.
    `information` is REML's, and `sizes` are each tr(V^-1 V_k V^-1 V_k). `bias` sums
    Q - P Phi P over the changes in V that some such rows make.
    """
    sizes = np.sqrt(sizes.clip(1e-300))
    values, vectors = np.linalg.eigh(information / np.outer(sizes, sizes))
    informed, vectors = values > _UNINFORMED, vectors.T / sizes
    steps = vectors[informed] / np.sqrt(values[informed])[:, None]
    covariance = FixedCovariance(
        root @ root.T,
        root @ (np.eye(len(root)) + 2 * bias(steps)) @ root.T,
        root @ np.tensordot(steps, slopes, 1) @ root.T,
        root @ np.tensordot(vectors[~informed], slopes, 1) @ root.T,
    )
    return covariance, steps
