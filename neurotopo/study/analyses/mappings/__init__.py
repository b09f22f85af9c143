"""Mappings between brains and from brains to models, with their measures and nulls."""

from neurotopo.study.analyses.interface import Analysis
from neurotopo.study.analyses.mappings.report import report
from neurotopo.study.analyses.mappings.work import BrainToBrain, ModelToBrain

ANALYSIS: Analysis = Analysis(
    {"brain_to_brain": BrainToBrain, "model_to_brain": ModelToBrain}, report
)
