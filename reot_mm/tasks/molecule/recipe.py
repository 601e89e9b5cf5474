"""Fits the molecule model's config to a user's CSV file."""

from typing import Any

from mmengine.config import Config

from reot_mm.tasks.recipe import Recipe


class MoleculeRecipe(Recipe):
    unit = "molecules"

    def starter(self) -> str:
        return "gcn.py"

    def fit_model(self, cfg: Config) -> list[str]:
        cfg.model.head.num_tasks = len(self.survey.splits["train"].dataset["label_columns"])
        return []

    def fit_split(self, cfg: Config, split: str, dataset: dict[str, Any]) -> None:
        cfg[f"{split}_dataloader"].dataset = dataset
