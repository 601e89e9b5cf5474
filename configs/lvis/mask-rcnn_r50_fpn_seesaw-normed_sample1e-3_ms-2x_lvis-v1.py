# Baseline: the stock Seesaw loss, with normed class and mask predictors.
_base_ = "mmdet::seesaw_loss/mask-rcnn_r50_fpn_seesaw-loss-normed-mask_sample1e-3-ms-2x_lvis-v1.py"
custom_imports = dict(imports=["reot_mm"])

model = dict(roi_head=dict(type="FastStandardRoIHead"))
val_evaluator = test_evaluator = dict(type="FastLVISMetric")
