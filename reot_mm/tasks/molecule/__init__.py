"""Molecule classification, on PyTorch Geometric."""

from dataclasses import replace
from typing import ClassVar

from mmengine.config import Config
from mmengine.registry import DATASETS, METRICS, MODELS

from reot_mm.environment import MOLECULE_LIBRARIES
from reot_mm.losses import LOSSES
from reot_mm.losses.method import methods_of
from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks.family import Family, Site

from .files import MoleculeFiles
from .predictor import MoleculePredictor
from .recipe import MoleculeRecipe


class Molecule(Family):
    title = "a molecule classifier"
    packages = MOLECULE_LIBRARIES
    parts: ClassVar = {
        "ogb_sets": (DATASETS, "OGBMolecules"),
        "csv_set": (DATASETS, "SmilesCSV"),
        "gcn": (MODELS, "MoleculeGCN"),
        "classifier": (MODELS, "MoleculeHead MoleculeClassifier"),
        "metric": (METRICS, "MoleculeMetric"),
    }
    # Its head adapts to each loss by itself.
    methods: ClassVar = {name: replace(x, head=None) for name, x in methods_of(*LOSSES).items()}
    has_folds = True
    recipe, predictor, files = MoleculeRecipe, MoleculePredictor, MoleculeFiles
    headlines = (
        (
            "roc_auc",
            "average_precision",
            "balanced_accuracy",
            "sinkhorn_whole_set_balanced_accuracy",
        ),
    )

    def recognises(self, cfg: Config) -> bool:
        return type_name(cfg.get("model")) == "MoleculeClassifier"

    def loss_sites(self, cfg: Config) -> list[Site]:
        return [(cfg.model.head, "loss")]
