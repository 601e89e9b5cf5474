"""Every command takes a pure-Python config, and paths with braces."""

import json
import re
import shutil
from pathlib import Path

import pytest

from reot_mm.cli import main
from tests.helpers import saved, tiny_classifier

IMPORTS = """
from mmpretrain.models import ImageClassifier, LinearClsHead
from reot_mm import QSchedulerHook, REOTLoss
"""


@pytest.mark.one_stack
def test_from_init_to_rebalance(squares, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = Path(saved(tiny_classifier(squares, "work"), tmp_path)).read_text()
    names = "ImageClassifier|LinearClsHead|QSchedulerHook|REOTLoss"
    Path("pure.py").write_text(IMPORTS + re.sub(f"'({names})'", r"\1", text))
    data = shutil.copytree(squares, "{{$HOME:x}}")
    for command in (
        "train pure.py --loss reot:lam=0",
        "test pure.py work/epoch_1.pth --show-dir shown",
        "rebalance pure.py work/epoch_1.pth --loss reot:lam=0",
        f"init {data} --base pure.py --out mine.py",
        "compare mine.py --losses reot:class_weight=[1,2,3] --seeds 0 --work-dir compared",
    ):
        assert main(command.split()) == 0, command
    (run,) = json.loads(Path("compared/comparison.json").read_text())["runs"]
    assert run["scores"]["accuracy/top1"] > 0


@pytest.mark.parametrize("has_visualizer", [True, False])
def test_a_pure_python_detector_is_drawn(detector, tmp_path, has_visualizer):
    names = "DetLocalVisualizer|DetVisualizationHook|MaskRCNN|LocalVisBackend|L1Loss|RoIAlign|nms"
    imports = """
from mmcv.ops import RoIAlign, nms
from mmdet.engine import DetVisualizationHook
from mmdet.models import MaskRCNN
from mmdet.models.losses.smooth_l1_loss import L1Loss
from mmdet.visualization import DetLocalVisualizer
from mmengine.visualization import LocalVisBackend
"""
    detector.default_scope = None
    if not has_visualizer:
        detector.pop("visualizer")
    text = re.sub(f"type='({names})'", r"type=\1", Path(saved(detector, tmp_path)).read_text())
    (pure := tmp_path / "pure.py").write_text(imports + text)
    assert main(["train", str(pure), "--no-validate"]) == 0
    weights, shown = f"{detector.work_dir}/iter_2.pth", tmp_path / "shown"
    assert main(["test", str(pure), weights, "--show-dir", str(shown)]) == 0
    assert len(list(shown.iterdir())) == 5
