"""Scores a CSV file of new SMILES."""

from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.registry import MODELS

from reot_mm.data.molecules import featurise
from reot_mm.data.table import read_table
from reot_mm.errors import BadValue
from reot_mm.runtime.checkpoints import load_weights, read_checkpoint

from .classifier import MoleculeClassifier
from .graphs import as_graph

BATCH_SIZE = 256


@torch.no_grad()
def predict_file(
    cfg: Config, checkpoint: str, path: Path, smiles_column: str = "smiles"
) -> tuple[list[str], list[list[Any]], list[str]]:
    """A header, a row for each of the file's, and the faults of those without probabilities."""
    table = read_table(path, [smiles_column])
    column, width = table.column(smiles_column), len(table.header)
    model, tasks = _trained_model(cfg, checkpoint)
    added = [*(f"probability_{task}" for task in tasks), "problem"]
    if taken := [name for name in added if name in table.header]:
        raise BadValue(f"{path} already has a column {taken[0]}. Rename or remove it.")
    rows, faults = [], []
    for start in range(0, len(table.rows), BATCH_SIZE):
        graphs, waiting = [], []
        for line, cells, fault in table.rows[start : start + BATCH_SIZE]:
            row: list[Any] = (cells + [""] * width)[:width]
            try:
                if fault:
                    raise BadValue(fault)
                graphs.append(as_graph(featurise(cells[column])))
                waiting.append(row)
            except ValueError as error:
                faults.append(f"line {line} {error}")
                row += [""] * len(tasks) + [faults[-1]]
            rows.append(row)
        for row, prediction in zip(waiting, model.test_step(graphs) if graphs else [], strict=True):
            row += [*prediction["logits"].double().softmax(-1)[:, 1].tolist(), ""]
    return table.header + added, rows, faults


def _trained_model(cfg: Config, name: str) -> tuple[MoleculeClassifier, list[str]]:
    model, checkpoint = MODELS.build(cfg.model), read_checkpoint(name)
    load_weights(model, checkpoint, name)
    tasks = checkpoint.get("meta", {}).get("dataset_meta", {}).get("tasks")
    return model.to(get_device()).eval(), tasks or [f"task{t.task}" for t in model.head.tasks]
