_base_ = ["mmdet::_base_/models/mask-rcnn_r50_fpn.py", "mmdet::_base_/default_runtime.py"]
custom_imports = dict(imports=["reot_mm"])
extractor = dict(
    roi_layer=dict(output_size=4, sampling_ratio=1), out_channels=8, featmap_strides=[4]
)
model = dict(
    data_preprocessor=dict(pad_size_divisor=8),
    backbone=dict(
        depth=18,
        base_channels=4,
        num_stages=1,
        strides=[1],
        dilations=[1],
        out_indices=[0],
        frozen_stages=-1,
        init_cfg=None,
    ),
    neck=dict(in_channels=[4], out_channels=8, num_outs=1),
    rpn_head=dict(
        in_channels=8, feat_channels=8, anchor_generator=dict(scales=[4], ratios=[1], strides=[4])
    ),
    roi_head=dict(
        type="FastStandardRoIHead",
        bbox_roi_extractor=extractor,
        bbox_head=dict(
            in_channels=8,
            roi_feat_size=4,
            fc_out_channels=16,
            num_classes=2,
            loss_cls=dict(type="REOTLoss"),
        ),
        mask_roi_extractor=extractor,
        mask_head=dict(num_convs=1, in_channels=8, conv_out_channels=8, num_classes=2),
    ),
    train_cfg=dict(rpn_proposal=dict(max_per_img=16), rcnn=dict(sampler=dict(num=16), mask_size=8)),
    test_cfg=dict(rpn=dict(max_per_img=8)),
)
load, pack = dict(type="LoadImageFromFile"), dict(type="PackDetInputs")
train_dataloader, val_dataloader, test_dataloader = [
    dict(
        sampler=dict(type="DefaultSampler", shuffle=split == "train"),
        dataset=dict(
            type="AnnotatedImages", ann_file=f"{split}.json", pipeline=[load, middle, pack]
        ),
    )
    for split, middle, load, pack in [
        ("train", dict(type="LoadAnnotations", with_mask=True), load, pack),
        *[("val", dict(type="Resize", scale_factor=1.0), load, pack)] * 2,
    ]
]
val_evaluator = test_evaluator = dict(
    type="FastCocoMetric", ann_file="val.json", metric=["bbox", "segm"]
)
train_cfg = dict(by_epoch=True, max_epochs=25, val_interval=25)
val_cfg = test_cfg = dict()
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=0.01))
default_hooks = dict(
    q_scheduler=dict(type="QSchedulerHook"), checkpoint=dict(interval=25, save_optimizer=False)
)
