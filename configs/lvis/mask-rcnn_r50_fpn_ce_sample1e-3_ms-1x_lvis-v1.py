# Baseline: the stock cross-entropy with repeat-factor sampling.
_base_ = "mmdet::lvis/mask-rcnn_r50_fpn_sample1e-3_ms-1x_lvis-v1.py"
custom_imports = dict(imports=["reot_mm"])

val_evaluator = test_evaluator = dict(type="FastLVISMetric")
