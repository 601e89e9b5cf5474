import gzip

import numpy as np
import pytest

from reot_mm.data.molecules import featurise
from reot_mm.runtime.configs import load_config
from tests.tasks.molecule.molecules import ROWS, csv_text


@pytest.fixture
def csv_file(tmp_path):
    path = tmp_path / "mölecules 1.csv"
    path.write_text(csv_text(), encoding="utf-8")
    return path


@pytest.fixture
def gcn(csv_file, tmp_path):
    """The config of a small GCN on two tasks."""
    options = {"model.backbone.channels": 16, "model.head.in_channels": 16}
    cfg = load_config("gcn_reot_bbbp-csv", options | {"model.head.num_tasks": 2})
    for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
        loader.dataset.update(
            ann_file=str(csv_file), label_columns=["amine", "halide"], split_column="set"
        )
    cfg.train_dataloader.batch_size = 8
    cfg.train_cfg.max_epochs = 2
    cfg.randomness, cfg.work_dir = dict(seed=0), str(tmp_path / "work")
    return cfg


@pytest.fixture
def ogb_folder(tmp_path):
    """The same molecules in OGB's raw format, which lists each bond once."""
    graphs = [featurise(row[0]) for row in ROWS]
    files = {
        "raw/edge": np.concatenate([graph["edge_index"].T[::2] for graph in graphs]),
        "raw/edge-feat": np.concatenate([graph["edge_feat"][::2] for graph in graphs]),
        "raw/node-feat": np.concatenate([graph["node_feat"] for graph in graphs]),
        "raw/num-edge-list": [[len(graph["edge_feat"]) // 2] for graph in graphs],
        "raw/num-node-list": [[graph["num_nodes"]] for graph in graphs],
        "raw/graph-label": [row[1:3] for row in ROWS],
        "mapping/mol": [["amine", "halide", "smiles", "mol_id"]],
    }
    for split, name in dict(train="train", val="valid", test="test").items():
        files[f"split/scaffold/{name}"] = [[i] for i, row in enumerate(ROWS) if row[3] == split]
    folder = tmp_path / "ogb/ogbg_moltox21"
    for name, rows in files.items():
        path = folder / f"{name}.csv.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        text = "".join(",".join(map(str, row)) + "\n" for row in rows)
        path.write_bytes(gzip.compress(text.encode()))
    return folder
