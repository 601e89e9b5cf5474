# FCOS with the prior and repeat-factor sampling. Not trained in full.
_base_ = "mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py"
custom_imports = dict(imports=["reot_mm"])

model = dict(
    bbox_head=dict(num_classes=1203, loss_cls=dict(type="SigmoidPriorLoss", wraps="FocalLoss")),
    test_cfg=dict(score_thr=1e-4, max_per_img=300),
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
