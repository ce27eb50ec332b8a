"""Studies: test clustering methods on mixtures of known difficulty, or on labelled tables."""

lazy from mixtura.study.design import Replicate
lazy from mixtura.study.methods import Method
lazy from mixtura.study.model_choice import ModelChoice, compare_models
lazy from mixtura.study.regression import Regression, regress
lazy from mixtura.study.results import Results
lazy from mixtura.study.specification import Published
lazy from mixtura.study.study import Study

__all__ = [
    "Method",
    "ModelChoice",
    "Published",
    "Regression",
    "Replicate",
    "Results",
    "Study",
    "compare_models",
    "regress",
]
