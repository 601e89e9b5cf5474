"""Scores new SMILES."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from reot_mm.data.spreadsheet import write_csv
from reot_mm.data.table import read_table
from reot_mm.errors import BadValue
from reot_mm.tasks.predictor import Prediction, PredictOptions, Predictor, Reporter, Written


class MoleculePredictor(Predictor):
    takes = ("smiles_column",)
    batch_size = 256

    @cached_property
    def classes(self) -> list[str]:  # type: ignore[override]
        """Its tasks."""
        named = self.meta.get("dataset_meta", {}).get("tasks")
        return list(named or (f"task{each.task}" for each in self.model.head.tasks))

    def preprocess(self, source: Any) -> Any:
        """A SMILES. A graph is ready as it is."""
        try:
            return _graph_of(source) if isinstance(source, str) else source
        except ValueError as error:
            raise BadValue(f"The molecule {source!r} {error}") from None

    def forward(self, batch: list[Any]) -> list[np.ndarray]:
        logits = (each["logits"] for each in self.model.test_step(batch))
        return [each.cpu().double().softmax(-1)[:, 1].numpy() for each in logits]

    def postprocess(self, prepared: Any, output: np.ndarray) -> Prediction:
        return self.ranked(output)

    def write(
        self, source: Path, out: Path, options: PredictOptions, reporter: Reporter
    ) -> Written:
        """Every row keeps its cells. One that cannot be scored gets the reason."""
        table = read_table(source, [options.smiles_column])
        column, width = table.column(options.smiles_column), len(table.header)
        added = [*(f"probability_{task}" for task in self.classes), "problem"]
        if taken := [name for name in added if name in table.header]:
            raise BadValue(f"{source} already has a column {taken[0]}. Rename or remove it.")
        rows: list[list[Any]] = [(row.cells + [""] * width)[:width] for row in table.rows]
        graphs = {}
        for index, (line, cells, fault) in enumerate(table.rows):
            try:
                if fault:
                    raise BadValue(fault)
                graphs[index] = _graph_of(cells[column])
            except ValueError as error:
                rows[index] += [""] * len(self.classes) + [f"line {line} {error}"]
                reporter.skipped(BadValue(f"{source}: {rows[index][-1]}"))
        scored = self.outputs(list(graphs.values()), options, reporter)
        for index, (_, probabilities) in zip(graphs, scored, strict=True):
            rows[index] += [*probabilities.tolist(), ""]
        write_csv(out, [table.header + added, *rows])
        return Written(len(rows), len(graphs), "rows have probabilities")


def _graph_of(smiles: str) -> Any:
    from reot_mm.data.molecules import featurise

    from .graphs import as_graph

    return as_graph(featurise(smiles))
