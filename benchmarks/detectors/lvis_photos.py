"""Checks the whole path on a few real LVIS photos.

python -m benchmarks.detectors.lvis_photos FILE

FILE has LVIS v0.5 annotations, with their photos in val2017/ beside it. They are both training and
validation set, so the scores say that the path works, and nothing about RE-OT.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from mmengine.config import Config

TOOLS = Path(__file__).parents[2] / "tools"
WORK_DIR = Path("work_dirs/lvis_photos")
THREE_LINES = """\
_base_ = 'mmdet::lvis/mask-rcnn_r50_fpn_sample1e-3_ms-2x_lvis-v0.5.py'
custom_imports = dict(imports=['reot_mm'])
model = dict(roi_head=dict(bbox_head=dict(loss_cls=dict(type='REOTLoss'))))
default_hooks = dict(q_scheduler=dict(type='QSchedulerHook'))
"""


def on_photos(annotations: Path, scale: tuple[int, int]) -> Config:
    """The stock config and the three lines, with smaller images."""
    (WORK_DIR / "three_lines.py").write_text(THREE_LINES)
    cfg = Config.fromfile(str(WORK_DIR / "three_lines.py"))
    training = cfg.train_dataloader.dataset.dataset
    for dataset in (training, cfg.val_dataloader.dataset):
        dataset.update(data_root=str(annotations.parent), ann_file=annotations.name)
        dataset.data_prefix.img = "val2017/"
    training.pipeline[2] = {"type": "Resize", "scale": scale, "keep_ratio": True}
    cfg.val_dataloader.dataset.pipeline[1].scale = scale
    cfg.train_dataloader.num_workers = cfg.val_dataloader.num_workers = 0
    cfg.val_evaluator.ann_file = str(annotations)
    cfg.randomness = {"seed": 0}
    cfg.default_hooks.logger.interval = 16
    return cfg


def train(cfg: Config, name: str, *flags: str) -> dict[str, float]:
    """Run tools/train.py, and return the last validation's scores."""
    path, folder = WORK_DIR / f"{name}.py", WORK_DIR / name
    cfg.dump(str(path))
    command = [sys.executable, TOOLS / "train.py", path, "--work-dir", folder, *flags]
    subprocess.run(list(map(str, command)), check=True)
    log = max(folder.glob("*/vis_data/scalars.json"))
    return json.loads(log.read_text().splitlines()[-1])


def check_stock(annotations: Path) -> str:
    """ResNet-50 with the stock LVISMetric: train an epoch, then resume for one and validate."""
    cfg = on_photos(annotations, (224, 160))
    cfg.model.backbone.init_cfg = None  # spares the download; nothing is learnt in two epochs
    cfg.model.train_cfg.rcnn.sampler.num = 64
    cfg.model.test_cfg.rpn.max_per_img = cfg.model.test_cfg.rcnn.max_per_img = 20
    cfg.train_cfg.update(max_epochs=1, val_interval=2)
    train(cfg, "stock", "--no-validate")
    scores = train(cfg, "stock", "--resume", "--cfg-options", "train_cfg.max_epochs=2")
    return f"stock: resumed and validated after epoch {scores['step']}, {scores['lvis/segm_AP']=}"


def check_fit(annotations: Path) -> str:
    """A light model on a pretrained ResNet-18 learns the photos; both evaluators score it."""
    cfg, width, epochs = on_photos(annotations, (320, 240)), 64, 24
    cfg.model.backbone = {
        "type": "mmpretrain.TIMMBackbone",
        "model_name": "resnet18.a1_in1k",
        "pretrained": True,
        "features_only": True,
        "out_indices": (1, 2, 3, 4),
    }
    cfg.merge_from_dict(
        {
            "model.neck": {"in_channels": [64, 128, 256, 512], "out_channels": width},
            "model.rpn_head": {"in_channels": width, "feat_channels": width},
            "model.rpn_head.anchor_generator.scales": [4],
            "model.roi_head.bbox_roi_extractor.out_channels": width,
            "model.roi_head.bbox_head": {
                "in_channels": width,
                "fc_out_channels": 256,
                "reg_class_agnostic": True,
            },
            "model.roi_head.mask_roi_extractor.out_channels": width,
            "model.roi_head.mask_head": {
                "num_convs": 2,
                "in_channels": width,
                "conv_out_channels": width,
                "class_agnostic": True,
            },
            "model.train_cfg.rpn_proposal": {"nms_pre": 300, "max_per_img": 200},
            "model.train_cfg.rcnn.sampler.num": 64,
            "model.test_cfg.rpn": {"nms_pre": 300, "max_per_img": 100},
            "model.test_cfg.rcnn": {"score_thr": 0.01, "max_per_img": 100},
            "train_cfg": {"max_epochs": epochs, "val_interval": epochs},
            "default_hooks.checkpoint.interval": epochs,
        }
    )
    cfg.optim_wrapper.optimizer = {"type": "AdamW", "lr": 1e-3}
    cfg.param_scheduler = [
        {"type": "LinearLR", "start_factor": 0.05, "by_epoch": False, "end": 30},
        {"type": "CosineAnnealingLR", "convert_to_iter_based": True},
    ]
    metric = {**cfg.val_evaluator, "type": "FastLVISMetric"}
    cfg.val_evaluator = [metric, metric | {"backend": "lvis", "prefix": "official"}]
    scores = train(cfg, "fit")
    items = [key.removeprefix("lvis/") for key in scores if key.startswith("lvis/")]
    gap = max(abs(scores[f"lvis/{item}"] - scores[f"official/{item}"]) for item in items)
    if gap > 1e-9:
        raise RuntimeError(f"The evaluators differ by {gap}.")
    return f"fit: mask AP {scores['lvis/segm_AP']:.4f}; the evaluators differ by at most {gap:.1e}"


if __name__ == "__main__":
    checks = {"stock": check_stock, "fit": check_fit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("--checks", nargs="+", choices=checks, default=list(checks))
    arguments = parser.parse_args()
    WORK_DIR.mkdir(parents=True, exist_ok=True)
    print(*[checks[name](arguments.annotations.resolve()) for name in arguments.checks], sep="\n")
