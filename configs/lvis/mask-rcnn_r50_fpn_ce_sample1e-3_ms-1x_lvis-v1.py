# Baseline: the stock cross-entropy with repeat-factor sampling.
_base_ = "mmdet::lvis/mask-rcnn_r50_fpn_sample1e-3_ms-1x_lvis-v1.py"
custom_imports = dict(imports=["reot_mm"])

model = dict(roi_head=dict(type="FastStandardRoIHead"))
val_evaluator = test_evaluator = dict(type="FastLVISMetric")
