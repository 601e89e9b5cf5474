# Recommended: the loss's defaults, at a constant lambda.
_base_ = "mask-rcnn_r50_fpn_ce_sample1e-3_ms-1x_lvis-v1.py"

model = dict(roi_head=dict(bbox_head=dict(loss_cls=dict(type="REOTLoss"))))
default_hooks = dict(q_scheduler=dict(type="QSchedulerHook"))
