# What the classification configs share: RE-OT, its hook, and the long-tail metric.
_base_ = "mmpretrain::_base_/default_runtime.py"
custom_imports = dict(imports=["reot_mm"])

model = dict(
    type="ImageClassifier",
    neck=dict(type="GlobalAveragePooling"),
    head=dict(type="LinearClsHead", loss=dict(type="REOTLoss")),
)
default_hooks = dict(
    q_scheduler=dict(type="QSchedulerHook", unit="fraction"), checkpoint=dict(max_keep_ckpts=2)
)
val_evaluator = test_evaluator = dict(type="LongTailAccuracy", classwise=True)
val_cfg = test_cfg = dict()
