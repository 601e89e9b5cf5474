import json

import cv2
import numpy as np
import pytest
from lvis import LVIS
from mmengine.config import Config

from reot_mm.cli import main
from reot_mm.reports.demo import show_demo
from reot_mm.workflows.demo.digits import write_digit_scenes
from reot_mm.workflows.demo.run import run_demo


def test_scenes_are_seeded_long_tailed_and_truly_labelled(scenes, tmp_path):
    folder, categories = scenes
    write_digit_scenes(tmp_path, colours=1, train_images=16, val_images=5)
    for name in ("train.json", "val/3.png"):
        assert (tmp_path / name).read_bytes() == (folder / name).read_bytes()
    counts = [category["instance_count"] for category in categories]
    assert sum(counts) == 64 and max(counts) >= 10 * min(counts) > 0

    truth = LVIS(str(folder / "train.json"))
    for image_id, image in truth.imgs.items():
        inked = np.any([truth.ann_to_mask(each) for each in truth.img_ann_map[image_id]], axis=0)
        brightness = cv2.imread(str(folder / image["file_name"])).max(axis=2)
        assert brightness[inked].min() > 140 and np.median(brightness[~inked]) < 60


@pytest.mark.one_stack
def test_demo_writes_its_summary_and_pictures(tmp_path, capsys):
    few = {"train_cfg.max_iters": 2, "param_scheduler": None, "val_dataloader.dataset.indices": 8}
    show_demo(run_demo(tmp_path, seed=3, options=few), tmp_path)
    assert "APr (rare)" in capsys.readouterr().out
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert list(summary) == ["cross_entropy", "reot"]
    assert all(0 <= summary["reot"][item] <= 1 for item in ("AP", "APr", "APc", "APf", "fixed_AP"))
    for name in ("class_ap.png", "masks.png"):
        assert cv2.imread(str(tmp_path / name)).std() > 0

    folder = next(tmp_path.glob("runs/*"))
    assert main(["test", str(folder / "config.py"), str(folder / "iter_2.pth")]) == 0

    configs = [Config.fromfile(path).to_dict() for path in tmp_path.glob("runs/*/config.py")]
    losses = {cfg["model"]["roi_head"]["bbox_head"].pop("loss_cls")["type"] for cfg in configs}
    assert losses == {"CrossEntropyLoss", "REOTLoss"}
    for cfg in configs:
        cfg["default_hooks"].pop("q_scheduler", None)
        del cfg["work_dir"]
    assert configs[0] == configs[1]
