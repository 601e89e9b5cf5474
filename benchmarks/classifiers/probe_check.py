"""Checks the linear probes of a contrastive comparison against scikit-learn's, run to convergence.

python -m benchmarks.classifiers.probe_check FOLDER

It prints top-1 on the reported images, with the classes weighted equally and without weights. The
last row is the same backbone untrained.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dataset import default_collate
from mmengine.logging import MMLogger
from mmengine.registry import DATASETS, MODELS, init_default_scope
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.utils.data import DataLoader

from reot_mm.data.counts import class_labels
from reot_mm.runtime.checkpoints import load_weights, read_checkpoint
from reot_mm.runtime.configs import load_config
from reot_mm.runtime.recovery import latest_checkpoint


@torch.no_grad()
def features(model: Any, dataset: Any) -> np.ndarray:
    batches = map(model.data_preprocessor, DataLoader(dataset, 128, collate_fn=default_collate))
    return torch.cat([model.backbone(each["inputs"])[-1].mean((2, 3)) for each in batches]).numpy()


def report(name: str, model: Any, train: Any, test: Any) -> None:
    seen, scored = ((features(model.eval(), each), class_labels(each)) for each in (train, test))
    balanced, plain = (
        make_pipeline(StandardScaler(), LogisticRegression(class_weight=weights, max_iter=2000))
        .fit(*seen)
        .score(*scored)
        for weights in ("balanced", None)
    )
    print(f"{name}: {100 * balanced:.1f} with class weights, {100 * plain:.1f} without", flush=True)


def main(folder: Path) -> None:
    runs = json.loads((folder / "comparison.json").read_bytes())["runs"]
    cfg = load_config(folder / runs[0]["folder"] / "config.py")
    init_default_scope(cfg.default_scope)
    sets = [DATASETS.build(cfg[f"{split}_dataloader"].dataset) for split in ("train", "test")]
    cfg.model.data_preprocessor = cfg.data_preprocessor
    for run in runs:
        checkpoint = str(latest_checkpoint(folder / run["folder"]))
        load_weights(model := MODELS.build(cfg.model), read_checkpoint(checkpoint), checkpoint)
        report(f"{run['arm']}, seed {run['seed']}", model, *sets)
    torch.manual_seed(0)
    MMLogger.get_instance("quiet", log_level="ERROR")  # or every weight is listed
    (model := MODELS.build(cfg.model)).backbone.init_weights()
    report("untrained", model, *sets)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
