_base_ = "mask-rcnn_r50_fpn_ce_sample1e-3_ms-1x_lvis-v1.py"

train_cfg = dict(max_epochs=24)
_base_.param_scheduler[1].update(end=24, milestones=[16, 22])
