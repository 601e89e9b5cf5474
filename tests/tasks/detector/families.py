"""Each family's stock config, shrunk until a step takes a moment."""

from reot_mm.runtime.config_parts import parts_of
from reot_mm.workflows.methods import with_method
from tests.helpers import drafted

BASES = {
    "RetinaNet": "retinanet/retinanet_r50_fpn_1x_coco.py",
    "FCOS": "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py",
    "RTMDet": "rtmdet/rtmdet_tiny_8xb32-300e_coco.py",
    "RTMDet-Ins": "rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py",
    "YOLOX": "yolox/yolox_s_8xb8-300e_coco.py",
    "DINO": "dino/dino-4scale_r50_8xb2-12e_coco.py",
    "DETR": "detr/detr_r50_8xb2-150e_coco.py",
    "Mask2Former": "mask2former/mask2former_r50_8xb2-lsj-50e_coco.py",
}
SIDE = 96
SIZES = ("scale", "img_scale", "crop_size", "size")
WIDTHS = ("in_channels", "feat_channels", "out_channels", "embed_dims", "num_feats")
SMALL = dict(num_queries=12, max_per_img=10, max_per_image=10, nms_pre=50, num_points=64)
SMALL |= dict(random_size_range=(64, SIDE))
SMALL |= dict(feedforward_channels=32, stacked_convs=1, num_dn_queries=4, init_cfg=None)


def tiny(data, base, loss="reot"):
    cfg = drafted(data, "--force", "--no-decode", "--base", f"mmdet::{BASES.get(base, base)}")
    return with_method(shrunk(cfg, base), loss)


def shrunk(cfg, base):
    for part in parts_of(
        [
            cfg.model,
            cfg.train_dataloader,
            cfg.val_dataloader,
            cfg.test_dataloader,
            cfg.get("custom_hooks"),
        ]
    ):
        part.update({key: SMALL[key] for key in SMALL if key in part})
        part.update({key: (SIDE, SIDE) for key in SIZES if isinstance(part.get(key), tuple)})
        part.update(
            {"scales": [(SIDE, SIDE)]}
            if "Resize" in part.get("type", "") and "scales" in part
            else {}
        )
        part.update({"border": (-SIDE // 2,) * 2} if "border" in part else {})
        part.update(
            {"num_layers": 3 if base == "Mask2Former" else 1} if "num_layers" in part else {}
        )
        if base in ("RetinaNet", "FCOS", "Mask2Former"):
            part.update({key: part[key] // 4 for key in WIDTHS if part.get(key) in (128, 256)})
        if part.get("type") == "ResNet":
            part.update(base_channels=4, frozen_stages=-1)
            after = cfg.model.get("neck") or cfg.model.get("panoptic_head")
            after.in_channels = [each // 16 for each in after.in_channels]
    if cfg.model.backbone.type != "ResNet":
        cfg.model.backbone.deepen_factor = 0.1
    cfg.train_dataloader.update(batch_size=8, sampler=dict(type="DefaultSampler"))
    cfg.train_cfg = dict(by_epoch=True, max_epochs=2, val_interval=2)
    cfg.default_hooks.checkpoint = dict(type="CheckpointHook", interval=2, save_optimizer=False)
    cfg.default_hooks.logger.interval = 1
    cfg.update(param_scheduler=None, randomness=dict(seed=0), log_processor=dict(by_epoch=True))
    cfg.optim_wrapper.optimizer.lr = 1e-5
    for hook in cfg.get("custom_hooks", []):  # so that the pipeline switches between the epochs
        hook.update(dict(switch_epoch=1) if "switch_epoch" in hook else {})
        hook.update(dict(num_last_epochs=0) if "num_last_epochs" in hook else {})
    return cfg
