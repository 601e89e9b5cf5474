import json
import runpy
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from pycocotools import mask as rle
from scipy.optimize import linear_sum_assignment

import reot_mm
from reot_mm.cli import main
from reot_mm.tasks.detector.onnx_check import largest_error
from reot_mm.workflows.methods import with_method
from reot_mm.workflows.runners import build_runner
from tests.helpers import drafted, python_without, quick, saved, scene, shipped_prediction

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
        f"import runpy; runpy.run_path({str(moved / 'mmcv_operators.py')!r}); "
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
    best = shipped_prediction("out", expected.img_path)[0]
    assert best["score"] == pytest.approx(float(expected.pred_score.max()), abs=1e-4)
    assert best["name"] == "abc"[expected.pred_label]


def test_a_model_that_would_predict_otherwise_is_not_exported(detector, capsys):
    detector.model.roi_head.bbox_head.loss_cls.epsilon = 0.5
    torch.save(build_runner(detector).train().state_dict(), "a.pth")
    assert main(["export", saved(detector, "."), "a.pth", "--out", "out"]) == 1
    assert "its scores differ" in capsys.readouterr().err and not list(Path().glob("out*"))
    assert main(["export", "config.py", "a.pth", "--out", "out", "--onnx"]) == 1
    assert "not for this MaskRCNN" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags",
    [
        ["--freeze", "--backbone", "test_vit"],
        ["--backbone", "resnet10t", "--family", "dense"],
    ],
    ids=["a ViT's Mask R-CNN with a namer", "a ConvNet's FCOS"],
)
def test_a_default_detector_runs_without_torch(coco, flags, local_vit):
    cfg = quick(drafted(coco, "--image-size", 96, *flags))
    if has_masks := "namer" in cfg.model:
        cfg.model.namer.update(crop_size=32, backbone=["resnet10t", "test_vit"])
        cfg.model.test_cfg.rpn.max_per_img = cfg.model.test_cfg.rcnn.max_per_img = 30
    cfg.optim_wrapper.optimizer.lr = 1e-6
    model = build_runner(cfg).train()
    for name, weight in model.named_parameters():  # so that no two boxes tie, and masks have edges
        if weight.ndim > 1 and name.startswith(("rpn_head", "roi_head", "bbox_head")):
            weight.data.normal_(0, (0.3 if "reg" in name else 1) * weight[0].numel() ** -0.5)
    torch.save(model.state_dict(), "a.pth")
    trained = reot_mm.load(saved(cfg, "."), "a.pth")
    assert trained.export("out", onnx=True).onnx_error < 1e-3
    assert reot_mm.load("out").classes == trained.classes
    assert Path("out/namer.onnx").exists() == has_masks

    scene(1, (301, 173)).save("photo.png")
    for options in (dict(), dict(all_classes=True), dict(tile=160)):
        (own,) = trained.predict("photo.png", threshold=0.001, **options)
        more = [f"--{key.replace('_', '-')}" for key in options] + ["160"] * ("tile" in options)
        found = shipped_prediction("out", "photo.png", "--threshold", 0.001, "--masks", *more)
        assert len(found) == len(own) > 3
        # Scores that nearly tie may come in either order.
        gaps = np.abs(own.boxes[:, None] - [x["box"] for x in found]).sum(2)
        gaps += np.array(own.names)[:, None] != [x["name"] for x in found]
        found = [found[index] for index in linear_sum_assignment(gaps)[1]]
        assert [each["name"] for each in found] == own.names
        assert [each["score"] for each in found] == pytest.approx(own.scores, abs=1e-4)
        assert np.abs([each["box"] for each in found] - own.boxes).max() < 0.05
        assert [each.get("second_name") for each in found] == (
            own.second_names or [None] * len(own)
        )
        if has_masks:
            masks = [rle.decode(rle.frPyObjects(x["mask"], 173, 301)) for x in found]
            assert np.sum(masks) > 500 and np.mean(masks != np.asarray(own.masks)) < 1e-5
    assert shipped_prediction("out", "photo.png", "--threshold", 1) == []

    shipped = runpy.run_path("out/predict.py")["Model"]()
    shipped.settings["preprocessing"]["mean"][0] += 30
    with torch.no_grad():
        assert largest_error(trained._predictor, shipped, ["photo.png"]) > 1e-3
