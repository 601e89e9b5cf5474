# Seesaw's normed predictors, with only the loss changed.
_base_ = "mask-rcnn_r50_fpn_seesaw-normed_sample1e-3_ms-2x_lvis-v1.py"

model = dict(roi_head=dict(bbox_head=dict(loss_cls=dict(_delete_=True, type="REOTLoss"))))
default_hooks = dict(q_scheduler=dict(type="QSchedulerHook"))
