"""The Python API. Keyword arguments are the flags of the command of the same name."""

from .comparing import ComparisonTable, compare
from .data import DataReport, NewConfig, audit, init, inspect
from .model import Model, load
from .scoring import Scores, score
from .training import TrainedRun, fit_namer, train

__all__ = [
    "ComparisonTable",
    "DataReport",
    "Model",
    "NewConfig",
    "Scores",
    "TrainedRun",
    "audit",
    "compare",
    "fit_namer",
    "init",
    "inspect",
    "load",
    "score",
    "train",
]
