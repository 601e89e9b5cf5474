"""Molecule classification, on PyTorch Geometric."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from mmengine.config import Config
from mmengine.registry import DATASETS, METRICS, MODELS

from reot_mm.data.spreadsheet import write_csv
from reot_mm.data.survey import Survey
from reot_mm.environment import MOLECULE_LIBRARIES, require
from reot_mm.errors import BadValue
from reot_mm.losses import LOSSES
from reot_mm.losses.method import methods_of
from reot_mm.runtime.configs import type_name
from reot_mm.tasks.base import Choices, Site, Task, Wanted


class Molecule(Task):
    title = "a molecule classifier"
    unit = "molecules"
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
    predict_flags = ("smiles_column",)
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

    def predict(self, cfg: Config, checkpoint: str, source: Path, out: Path, wanted: Wanted) -> str:
        require(*self.packages, purpose="Scoring molecules")
        from .predict import predict_file

        header, rows, faults = predict_file(cfg, checkpoint, source, wanted.smiles_column)
        write_csv(out, [header, *rows])
        for fault in faults:
            print(f"{source}: {fault}", file=sys.stderr)
        return f"{len(rows) - len(faults)} of {len(rows)} rows have probabilities."

    def starter(self, survey: Survey, choices: Choices) -> str:
        return "gcn.py"

    def fit_model(self, cfg: Config, survey: Survey, choices: Choices) -> list[str]:
        if choices.backbone or choices.freeze or choices.image_size:
            raise BadValue("--backbone, --freeze and --image-size are for images. Leave them out.")
        cfg.model.head.num_tasks = len(survey.splits["train"].dataset["label_columns"])
        return []

    def fit_split(self, cfg: Config, survey: Survey, split: str, dataset: dict[str, Any]) -> None:
        cfg[f"{split}_dataloader"].dataset = dataset
