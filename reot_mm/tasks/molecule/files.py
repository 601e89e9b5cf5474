"""A CSV file of molecules, with their probabilities added."""

from pathlib import Path
from typing import Any

from reot_mm.data.spreadsheet import write_csv
from reot_mm.data.table import read_table
from reot_mm.errors import BadValue
from reot_mm.tasks.prediction_files import PredictionFiles, Written
from reot_mm.tasks.predictor import PredictOptions, Reporter

from .predictor import graph_of


class MoleculeFiles(PredictionFiles):
    def write(
        self, source: Path, out: Path, options: PredictOptions, reporter: Reporter
    ) -> Written:
        """Every row keeps its cells. One that cannot be scored gets the reason."""
        table = read_table(source, [options.smiles_column])
        column, width = table.column(options.smiles_column), len(table.header)
        added = [*(f"probability_{task}" for task in self.predictor.classes), "problem"]
        if taken := [name for name in added if name in table.header]:
            raise BadValue(f"{source} already has a column {taken[0]}. Rename or remove it.")
        rows: list[list[Any]] = [(row.cells + [""] * width)[:width] for row in table.rows]
        graphs = {}
        for index, (line, cells, fault) in enumerate(table.rows):
            try:
                if fault:
                    raise BadValue(fault)
                graphs[index] = graph_of(cells[column])
            except ValueError as error:
                rows[index] += [""] * len(self.predictor.classes) + [f"line {line} {error}"]
                reporter.skipped(BadValue(f"{source}: {rows[index][-1]}"))
        scored = self.predictor.outputs(list(graphs.values()), options, reporter)
        for index, (_, probabilities) in zip(graphs, scored, strict=True):
            rows[index] += [*probabilities.tolist(), ""]
        write_csv(out, [table.header + added, *rows])
        return Written(len(rows), len(graphs), "rows have probabilities")
