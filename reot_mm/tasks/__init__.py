"""A folder for each model family: its `Family`, beside its registered parts."""

from mmengine.config import Config

from .classifier import Classifier
from .contrastive import Contrastive
from .dense import Dense
from .detector import Detector
from .family import Family
from .molecule import Molecule
from .on_mmpretrain import OnMMPreTrain
from .query import SigmoidQuery, SoftmaxQuery
from .rcnn import RCNN

# The first that recognises a config serves it.
FAMILIES: list[Family] = [
    RCNN(),
    SoftmaxQuery(),
    SigmoidQuery(),
    Dense(),
    Detector(),
    Molecule(),
    Contrastive(),
    Classifier(),
    OnMMPreTrain(),
]


def family_of(cfg: Config) -> Family:
    """The one place that tells families apart. Any other model can still train and be scored."""
    return next((family for family in FAMILIES if family.recognises(cfg)), Family())
