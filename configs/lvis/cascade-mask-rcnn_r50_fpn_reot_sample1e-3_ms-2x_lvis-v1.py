# For its baseline, train with `--loss softmax`.
_base_ = [
    "mmdet::_base_/models/cascade-mask-rcnn_r50_fpn.py",
    "mmdet::_base_/datasets/lvis_v1_instance.py",
    "mmdet::_base_/schedules/schedule_2x.py",
    "mmdet::_base_/default_runtime.py",
]
custom_imports = dict(imports=["reot_mm"])

# A dict cannot override a list, so the three heads are changed in place.
for head in _base_.model.roi_head.bbox_head:
    head.update(num_classes=1203, loss_cls=dict(type="REOTLoss"))
del head

model = dict(
    roi_head=dict(type="FastCascadeRoIHead", mask_head=dict(num_classes=1203)),
    test_cfg=dict(rcnn=dict(score_thr=1e-4, max_per_img=300)),
)
default_hooks = dict(q_scheduler=dict(type="QSchedulerHook"))
val_evaluator = test_evaluator = dict(type="FastLVISMetric")
