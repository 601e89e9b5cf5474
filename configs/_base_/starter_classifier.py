# Fine-tunes a pretrained backbone.
# `reot init --fine-tune` adds the backbone, the data and the classes.
_base_ = "classifier_runtime.py"

model = dict(backbone=dict(type="PretrainedBackbone"))

load, pack = dict(type="LoadImageFromFile"), dict(type="PackInputs")
crop = dict(type="RandomResizedCrop", scale=(224, 224), crop_ratio_range=(0.5, 1.0))
train_dataloader = dict(
    batch_size=64,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(pipeline=[load, crop, dict(type="RandomFlip", prob=0.5), pack]),
)
val_dataloader = test_dataloader = dict(
    batch_size=64,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(pipeline=[load, dict(type="Resize", scale=(224, 224)), pack]),
)

train_cfg = dict(by_epoch=True, max_epochs=10, val_interval=1)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=3e-3, weight_decay=0.01),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1))),
)
param_scheduler = [dict(type="CosineAnnealingLR", convert_to_iter_based=True)]
default_hooks = dict(logger=dict(interval=20))
del load, crop, pack
