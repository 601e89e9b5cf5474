# Mask R-CNN for about a thousand photos, light enough for a CPU.
# `reot init` adds the backbone, the data and the classes.
_base_ = "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"
custom_imports = dict(imports=["reot_mm"])

width = 64
model = dict(
    neck=dict(_delete_=True, type="LightPyramid", out_channels=width),
    rpn_head=dict(
        type="LightRPNHead",
        in_channels=width,
        feat_channels=width // 2,
        anchor_generator=dict(scales=[2, 4], strides=[8, 16, 32, 64]),
    ),
    roi_head=dict(
        type="FastStandardRoIHead",
        bbox_roi_extractor=dict(
            type="LightRoIExtractor",
            roi_layer=dict(sampling_ratio=1),
            out_channels=width,
            featmap_strides=[8, 16],
            finest_scale=64,
        ),
        # All classes share one box regressor and one mask, so that rare ones need learn neither.
        bbox_head=dict(
            type="LightBBoxHead",
            backbone_channels=None,
            in_channels=width,
            fc_out_channels=256,
            reg_class_agnostic=True,
        ),
        mask_roi_extractor=dict(
            roi_layer=dict(sampling_ratio=1), out_channels=width, featmap_strides=[8]
        ),
        mask_head=dict(
            num_convs=2, in_channels=width, conv_out_channels=width // 2, class_agnostic=True
        ),
    ),
    train_cfg=dict(
        rpn=dict(assigner=dict(pos_iou_thr=0.5, min_pos_iou=0.1), sampler=dict(num=128)),
        rpn_proposal=dict(nms_pre=200, max_per_img=200),
        rcnn=dict(sampler=dict(num=64)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=300, max_per_img=150)),
)

load, pack = dict(type="LoadImageFromFile"), dict(type="PackDetInputs")
resize = dict(type="Resize", scale=(853, 512), keep_ratio=True)
objects = dict(type="LoadAnnotations", with_mask=True)
train_dataloader = dict(batch_size=2, dataset=dict(pipeline=[load, objects, resize, pack]))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=[load, resize, pack]))

auto_scale_lr = dict(base_batch_size=2)
train_cfg = dict(max_epochs=8, val_interval=8)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=1e-3, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.02))),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=100),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
default_hooks = dict(checkpoint=dict(max_keep_ckpts=1))
del width, load, objects, resize, pack  # or `reot init` would write them
