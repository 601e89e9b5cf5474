"""The Python API. Keyword arguments are the flags of the command of the same name."""

from .comparing import ComparisonTable, compare
from .data import DataReport, NewConfig, audit, init, inspect
from .labelling import label
from .model import Model, load
from .scoring import Scores, score
from .testing import Evaluation, test
from .training import TrainedRun, fit_namer, train

__all__ = [
    "ComparisonTable",
    "DataReport",
    "Evaluation",
    "Model",
    "NewConfig",
    "Scores",
    "TrainedRun",
    "audit",
    "compare",
    "fit_namer",
    "init",
    "inspect",
    "label",
    "load",
    "score",
    "test",
    "train",
]
