"""A folder for each model family: its adapter, beside its registered parts."""

from mmengine.config import Config

from .base import Task
from .classifier import Classifier
from .contrastive import Contrastive
from .dense import Dense
from .detector import Detector
from .molecule import Molecule
from .query import SigmoidQuery, SoftmaxQuery
from .rcnn import RCNN

# The first that recognises a config serves it.
FAMILIES: list[Task] = [
    RCNN(),
    SoftmaxQuery(),
    SigmoidQuery(),
    Dense(),
    Detector(),
    Molecule(),
    Contrastive(),
    Classifier(),
]


def task_of(cfg: Config) -> Task:
    """The one place that tells families apart. Any other model can still train and be scored."""
    return next((task for task in FAMILIES if task.recognises(cfg)), Task())
