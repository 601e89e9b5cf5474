# Starts from the frozen recipe's solution, then trains low-rank adapters beside the head.
# `reot init --adapt` adds the backbone, the data and the classes.
_base_ = "frozen_classifier.py"

model = dict(backbone=dict(adapters=dict(rank=16, share=0.65)))

train_dataloader = dict(
    batch_size=32,
    dataset=dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="Resize", scale=(224, 224), interpolation="bicubic", backend="pillow"),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackInputs"),
        ]
    ),
)

train_cfg = dict(max_epochs=1, val_interval=1)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=20),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
default_hooks = dict(
    feature_cache=None,
    head_start=dict(epochs=10),
    merge_adapters=dict(type="MergeAdaptersHook"),
    resume_adapters=dict(type="ResumeAdaptersHook"),
    checkpoint=dict(interval=1),
    logger=dict(interval=20),
)
