# FCOS for about a thousand photos, light enough for a CPU.
# `reot init --family dense` adds the backbone, the data and the classes.
_base_ = "light_mask-rcnn.py"

width = 32
model = dict(
    _delete_=True,
    type="FCOS",
    data_preprocessor=dict(type="DetDataPreprocessor", pad_size_divisor=32),
    neck=dict(type="LightPyramid", out_channels=width, out_strides=[8, 16, 32]),
    bbox_head=dict(
        type="LightFCOSHead",
        num_classes=None,
        backbone_channels=None,
        in_channels=width,
        feat_channels=width,
        stacked_convs=1,
        norm_cfg=dict(type="GN", num_groups=4),
        strides=[8, 16, 32],
        regress_ranges=[(-1, 48), (48, 128), (128, 1e8)],
        center_sampling=True,
        norm_on_bbox=True,
        centerness_on_reg=True,
        loss_cls=dict(type="FocalLoss", use_sigmoid=True, gamma=2.0, alpha=0.25),
        loss_bbox=dict(type="GIoULoss"),
    ),
    test_cfg=dict(
        nms_pre=1000, score_thr=0.05, nms=dict(type="nms", iou_threshold=0.5), max_per_img=100
    ),
)

load, resize, pack = _base_.val_dataloader.dataset.pipeline
train_dataloader = dict(dataset=dict(pipeline=[load, dict(type="LoadAnnotations"), resize, pack]))
train_cfg = dict(max_epochs=4, val_interval=4)
optim_wrapper = dict(
    optimizer=dict(lr=4e-3), paramwise_cfg=dict(custom_keys=dict(conv_looks=dict(lr_mult=0.25)))
)
del width, load, resize, pack
