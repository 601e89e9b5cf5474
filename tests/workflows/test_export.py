import json
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch

from reot_mm.cli import main
from reot_mm.workflows.methods import with_method
from reot_mm.workflows.runners import build_runner
from tests.helpers import drafted, python_without, quick, saved

pytestmark = pytest.mark.usefixtures("local_weights")


def test_the_default_detector_runs_from_anywhere_without_the_plugin(coco, tmp_path):
    cfg = drafted(coco, "--freeze", "--image-size", 64)
    assert cfg.model.type == "NamingRCNN"
    torch.save(build_runner(cfg).model.state_dict(), "a.pth")
    smaller = ["--cfg-options", "model.test_cfg.rcnn.max_per_img=5"]
    assert main(["export", "mine.py", "a.pth", "--out", "out", *smaller]) == 0
    assert main(["export", "mine.py", "a.pth", "--out", "out"]) == 1
    moved = Path("out").rename(tmp_path / "it's moved")
    (module,) = moved.glob("parts_*.py")
    assert "reot_mm" not in module.read_text() + (moved / "config.py").read_text()
    files, photo = [str(moved / "config.py"), str(moved / "weights.pth")], str(coco / "val/1.png")
    code = (
        "from mmdet.apis import init_detector, inference_detector; "
        f"m = init_detector(*{files!r}, device='cpu'); "
        f"print(inference_detector(m, {photo!r}).ori_shape, m.dataset_meta['classes'])"
    )
    assert f"(96, 110) {cfg.metainfo.classes}" in python_without(["reot_mm"], code)


@pytest.mark.parametrize("loss", ["reot", "ldam", "logit_adjustment"])
def test_onnx_works_from_its_description_alone(squares, loss):
    cfg = with_method(quick(drafted(squares, "--backbone", "resnet10t")), loss)
    if loss == "ldam":
        cfg.default_hooks.q_scheduler.update(begin=0, end=0)
    runner = build_runner(cfg)
    torch.save(runner.train().state_dict(), "a.pth")
    assert main(["export", "mine.py", "a.pth", "--loss", loss, "--out", "out", "--onnx"]) == 0

    told, loader = json.loads(Path("out/model.json").read_text()), runner.val_dataloader
    (expected,) = runner.model.eval().test_step(loader.collate_fn([loader.dataset[40]]))
    how, image = told["preprocessing"], cv2.imread(expected.img_path)
    image = cv2.resize(image, how["steps"][0]["scale"])[
        ..., :: -1 if how["channels"] == "RGB" else 1
    ]
    images = ((image - how["mean"]) / how["std"]).transpose(2, 0, 1)[None].astype(np.float32)
    (found,) = onnxruntime.InferenceSession("out/model.onnx").run(None, dict(images=images))
    assert np.abs(found[0] - expected.pred_score.detach().numpy()).max() < 1e-4
    assert told["classes"] == ["a", "b", "c"]


def test_a_model_that_would_predict_otherwise_is_not_exported(detector, capsys):
    detector.model.roi_head.bbox_head.loss_cls.epsilon = 0.5
    torch.save(build_runner(detector).train().state_dict(), "a.pth")
    assert main(["export", saved(detector, "."), "a.pth", "--out", "out"]) == 1
    assert "its scores differ" in capsys.readouterr().err and not list(Path().glob("out*"))
    assert main(["export", "config.py", "a.pth", "--out", "out", "--onnx"]) == 1
