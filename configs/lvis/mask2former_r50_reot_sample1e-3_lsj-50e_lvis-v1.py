# Mask2Former with RE-OT and repeat-factor sampling. Not trained in full.
_base_ = "mmdet::mask2former/mask2former_r50_8xb2-lsj-50e_coco.py"
custom_imports = dict(imports=["reot_mm"])

classes = dict(num_things_classes=1203)
model = dict(
    panoptic_head=dict(
        **classes, loss_cls=dict(type="REOTLoss", class_weight=[1.0] * 1203 + [0.1])
    ),
    panoptic_fusion_head=classes,
    test_cfg=dict(max_per_image=300),
)
default_hooks = dict(q_scheduler=dict(type="QSchedulerHook"))

lvis = dict(type="LVISV1Dataset", data_root="data/lvis_v1/", data_prefix=dict(img=""))
train_dataloader = dict(
    dataset=dict(
        _delete_=True,
        type="ClassBalancedDataset",
        oversample_thr=1e-3,
        dataset=dict(
            **lvis,
            ann_file="annotations/lvis_v1_train.json",
            filter_cfg=dict(filter_empty_gt=True, min_size=32),
            pipeline=_base_.train_dataloader.dataset.pipeline,
        ),
    )
)
val_dataloader = test_dataloader = dict(
    dataset=dict(**lvis, ann_file="annotations/lvis_v1_val.json")
)
val_evaluator = test_evaluator = dict(
    type="FastLVISMetric", ann_file="data/lvis_v1/annotations/lvis_v1_val.json"
)
