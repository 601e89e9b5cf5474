# What pre-training shares. Choose another method with `--loss simclr|supcon|reot|kcl|tsc`.
_base_ = "mmpretrain::_base_/default_runtime.py"
custom_imports = dict(imports=["reot_mm"])

model = dict(type="InBatchContrastive", neck=dict(type="MoCoV2Neck", out_channels=128))
data_preprocessor = dict(type="SelfSupDataPreprocessor")
default_hooks = dict(
    checkpoint=dict(max_keep_ckpts=2),
    # So that every rank embeds with the model that the checkpoint holds.
    sync_buffers=dict(type="SyncBuffersHook"),
)
val_evaluator = test_evaluator = [dict(type="KNNAccuracy"), dict(type="FeatureMeasures")]
val_cfg = test_cfg = dict()
