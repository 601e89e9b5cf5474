"""The Python API. Keyword arguments are the flags of the command of the same name."""

from .comparing import ComparisonTable, compare
from .data import DataReport, NewConfig, init, inspect
from .model import Model, load
from .scoring import Scores, score
from .training import TrainedRun, train

__all__ = [
    "ComparisonTable",
    "DataReport",
    "Model",
    "NewConfig",
    "Scores",
    "TrainedRun",
    "compare",
    "init",
    "inspect",
    "load",
    "score",
    "train",
]
