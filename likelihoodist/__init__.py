"""Weigh statistical evidence by likelihood.

Declare a model with `evidence` or `scan`, or bring published numbers to `from_estimates`. Each
returns a kind of `EvidenceResults`, with profile likelihoods, support intervals, weights and
fusion.
"""

from importlib.metadata import version

from likelihoodist import datasets, models
from likelihoodist._display.paper_table import PaperTable
from likelihoodist._display.summary import Summary
from likelihoodist._entry_points.first_lecture import (
    correlation,
    proportion,
    two_means,
    two_proportions,
)
from likelihoodist._entry_points.from_lifetimes import kaplan_meier
from likelihoodist._entry_points.from_looks import monitor
from likelihoodist._entry_points.from_model import evidence
from likelihoodist._entry_points.from_profiles import from_profiles
from likelihoodist._entry_points.from_scan import scan
from likelihoodist._entry_points.from_studies import combine
from likelihoodist._entry_points.from_summaries import from_estimates, from_pvalues
from likelihoodist._entry_points.two_models import compare, fuse_models
from likelihoodist._errors import EvidenceWarning, FitError, InputError
from likelihoodist._hypotheses.tree import Hypothesis, all_of, any_of, at_least, hypothesis
from likelihoodist._planning.study_plans import evidence_probabilities, sample_size
from likelihoodist._results.combined_results import CombinedResults
from likelihoodist._results.evidence_results import EvidenceResults
from likelihoodist._results.feature_results import BasicResults, FeatureResults, ScanResults
from likelihoodist._results.fused_results import FusedResults, ModelFusionResults
from likelihoodist._results.imputed_results import ImputedResults
from likelihoodist._results.monitor_results import MonitorResults
from likelihoodist._results.pooled_results import PooledResults
from likelihoodist._results.prediction import Prediction
from likelihoodist._results.profile import Profile
from likelihoodist._results.pure_results import PureResults
from likelihoodist._results.quantity_results import QuantityResults
from likelihoodist._results.regression_results import RegressionResults
from likelihoodist._results.survival_curves import CurveResults, SurvivalCurves
from likelihoodist._results.weight import Weight
from likelihoodist._scan.size_factors import size_factors

__version__ = version("likelihoodist")

__all__ = [
    "BasicResults",
    "CombinedResults",
    "CurveResults",
    "EvidenceResults",
    "EvidenceWarning",
    "FeatureResults",
    "FitError",
    "FusedResults",
    "Hypothesis",
    "ImputedResults",
    "InputError",
    "ModelFusionResults",
    "MonitorResults",
    "PaperTable",
    "PooledResults",
    "Prediction",
    "Profile",
    "PureResults",
    "QuantityResults",
    "RegressionResults",
    "ScanResults",
    "Summary",
    "SurvivalCurves",
    "Weight",
    "all_of",
    "any_of",
    "at_least",
    "combine",
    "compare",
    "correlation",
    "datasets",
    "evidence",
    "evidence_probabilities",
    "from_estimates",
    "from_profiles",
    "from_pvalues",
    "fuse_models",
    "hypothesis",
    "kaplan_meier",
    "models",
    "monitor",
    "proportion",
    "sample_size",
    "scan",
    "size_factors",
    "two_means",
    "two_proportions",
]
