# Trains a cosine head on a frozen backbone's cached features.
# `reot init` adds the backbone, the data and the classes.
_base_ = "classifier_runtime.py"

model = dict(
    backbone=dict(type="PretrainedBackbone"),
    head=dict(type="CosineClsHead", scale=25, centred=True),
)

pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(224, 224), interpolation="bicubic", backend="pillow"),
    dict(type="PackInputs"),
]
train_dataloader = dict(
    batch_size=128,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(pipeline=pipeline),
)
val_dataloader = test_dataloader = dict(
    batch_size=64,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(pipeline=pipeline),
)

train_cfg = dict(by_epoch=True, max_epochs=10, val_interval=10)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0))
param_scheduler = [dict(type="CosineAnnealingLR", convert_to_iter_based=True)]
default_hooks = dict(
    feature_cache=dict(type="FeatureCacheHook"),
    head_start=dict(type="HeadStartHook"),
    checkpoint=dict(interval=10),
    logger=dict(interval=100),
)
del pipeline
