"""Which adapter serves which model class.

A class of ours brings its adapter. Those of statsmodels are listed by name, to keep imports lazy.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from likelihoodist._errors import InputError
from likelihoodist._inputs.random_terms import split_formula
from likelihoodist._models.adapter import Adapter

# A statsmodels class name, and the module and class of its adapter.
_ADAPTERS = {
    "OLS": "linear_regression.OLSAdapter",
    "WLS": "linear_regression.WLSAdapter",
    "GLS": "linear_regression.GLSAdapter",
    "GLM": "generalised_linear.GLMAdapter",
    "Logit": "generalised_linear.LogitAdapter",
    "Probit": "generalised_linear.ProbitAdapter",
    "Poisson": "generalised_linear.PoissonAdapter",
    "NegativeBinomial": "count_regression.NegativeBinomialAdapter",
    "NegativeBinomialP": "count_regression.OverdispersedAdapter",
    "GeneralizedPoisson": "count_regression.OverdispersedAdapter",
    "GenericZeroInflated": "count_regression.ZeroInflatedAdapter",
    "TruncatedLFGeneric": "count_regression.TruncatedAdapter",
    "HurdleCountModel": "count_regression.HurdleAdapter",
    "MNLogit": "categories.MNLogitAdapter",
    "OrderedModel": "categories.OrderedModelAdapter",
    "BetaModel": "beta.BetaModelAdapter",
    "PHReg": "cox.PHRegAdapter",
    "ConditionalLogit": "conditional.ConditionalLogitAdapter",
    "ConditionalPoisson": "conditional.ConditionalPoissonAdapter",
    "MixedLM": "linear_mixed.MixedLMAdapter",
    "MLEModel": "state_space.StateSpaceAdapter",
    "GenericLikelihoodModel": "user_model.GenericAdapter",
}
# Several of these are subclasses of GLM or GLS, so they are looked for first.
_WITHOUT_LIKELIHOOD = {
    "GEE": "solves estimating equations",
    "QIF": "solves estimating equations",
    "RLM": "solves estimating equations",
    "QuantReg": "minimises a check loss",
    "PenalizedMixin": "is penalised",
    "GLSAR": "treats its estimated autocorrelation as known",
    "RecursiveLS": "updates least squares row by row (OLS has the same likelihood)",
    "GLSHet": "treats its estimated weights as known",
}
# The methods through which statsmodels' classes work out their likelihoods.
_LIKELIHOOD_METHODS = {
    *("loglike", "loglikeobs", "nloglikeobs", "loglike_mu", "loglike_grp", "cdf", "prob"),
    *("breslow_loglike", "efron_loglike", "_llobs", "_ll_nbin", "_ll_nb1", "_ll_nb2"),
}
USE_ESTIMATES = "Pass its estimates and standard errors to lk.from_estimates instead."


def formula_adapter(
    model_class: type, formula: str, options: Mapping[str, Any]
) -> tuple[Adapter, str]:
    """Return the adapter of a class and a formula, and the formula without its random terms."""
    adapter, parts = adapter_for(model_class), split_formula(formula)
    if options.get("absorb") is not None:
        from likelihoodist._models.absorbed_factors import AbsorbingAdapter

        return AbsorbingAdapter(adapter, bool(parts.random)), formula
    if not parts.random:
        return adapter, formula
    if any(term.structure for term in parts.random):
        from likelihoodist._models.repeated_visits import VisitsAdapter

        return VisitsAdapter(adapter, parts), parts.fixed
    from likelihoodist._models.mixed_adapter import RandomTermsAdapter

    return RandomTermsAdapter(adapter, parts), parts.fixed


def adapter_for(model_class: type) -> Adapter:
    """Return the adapter of a class, or refuse a class that has no likelihood."""
    if not isinstance(model_class, type):
        raise TypeError(
            f"`model` must be a statsmodels class, such as sm.Logit; got {model_class!r}."
        )
    if isinstance(attached := getattr(model_class, "adapter", None), Adapter):
        return attached
    name = model_class.__name__
    theirs = [
        cls.__name__ for cls in model_class.__mro__ if cls.__module__.startswith("statsmodels.")
    ]
    for base in theirs:
        if base in _WITHOUT_LIKELIHOOD:
            raise InputError(
                f"{name} {_WITHOUT_LIKELIHOOD[base]}, so it has no likelihood to profile. "
                f"{USE_ESTIMATES}"
            )
    found = next((_ADAPTERS[base] for base in theirs if base in _ADAPTERS), None)
    if found is None:
        raise TypeError(
            f"{name} is not a statsmodels likelihood class that can be profiled. {USE_ESTIMATES}"
        )
    added = [cls for cls in model_class.__mro__ if not cls.__module__.startswith("statsmodels.")]
    if "MLEModel" not in theirs and any(_LIKELIHOOD_METHODS & vars(cls).keys() for cls in added):
        found = _ADAPTERS["GenericLikelihoodModel"]  # Ours would not be the user's likelihood.
    module, adapter = found.split(".")
    return getattr(import_module(f"likelihoodist._models.{module}"), adapter)()
