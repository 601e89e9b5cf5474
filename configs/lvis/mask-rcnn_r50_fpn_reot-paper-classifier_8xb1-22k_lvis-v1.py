# Appendix H.4 read as the second stage of Balanced Meta-Softmax, whose schedule it shares: only
# the classifier trains, from a finished repeat-factor model. Train that one first.
_base_ = "mask-rcnn_r50_fpn_reot-paper_8xb1-22k_lvis-v1.py"

load_from = "work_dirs/mask-rcnn_r50_fpn_ce_sample1e-3_ms-1x_lvis-v1/epoch_12.pth"
model = dict(backbone=dict(init_cfg=None))
default_hooks = dict(classifier_only=dict(type="ClassifierOnlyHook"))
