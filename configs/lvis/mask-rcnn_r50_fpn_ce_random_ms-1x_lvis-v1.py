# Baseline: cross-entropy, with no image repeated.
_base_ = "mask-rcnn_r50_fpn_ce_sample1e-3_ms-1x_lvis-v1.py"

train_dataloader = dict(dataset=dict(oversample_thr=0.0))
