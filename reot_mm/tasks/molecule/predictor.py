"""Scores new SMILES."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from reot_mm.errors import BadType, BadValue
from reot_mm.tasks.predictor import Prediction, Predictor

if TYPE_CHECKING:
    from torch_geometric.data import Data


class MoleculePredictor(Predictor["Data"]):
    takes = ("smiles_column",)
    batch_size = 256

    @cached_property
    def classes(self) -> list[str]:  # type: ignore[override]
        """Its tasks."""
        named = self.meta.get("dataset_meta", {}).get("tasks")
        return list(named or (f"task{each.task}" for each in self.model.head.tasks))

    def preprocess(self, source: object) -> "Data":
        """A SMILES. A graph is ready as it is."""
        from torch_geometric.data import Data

        if not isinstance(source, str | Data):
            raise BadType(f"A molecule is a SMILES string, got {source!r}. Leave out empty cells.")
        try:
            return graph_of(source) if isinstance(source, str) else source
        except ValueError as error:
            raise BadValue(f"The molecule {source!r} {error}") from None

    def forward(self, batch: list["Data"]) -> list[np.ndarray]:
        logits = (each["logits"] for each in self.model.test_step(batch))
        return [each.cpu().double().softmax(-1)[:, 1].numpy() for each in logits]

    def postprocess(self, prepared: "Data", output: np.ndarray) -> Prediction:
        return self.ranked(output)


def graph_of(smiles: str) -> "Data":
    from reot_mm.data.molecules import featurise

    from .graphs import as_graph

    return as_graph(featurise(smiles))
