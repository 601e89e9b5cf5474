custom_imports = dict(imports=["reot_mm"])
default_scope = "mmpretrain"
model = dict(
    type="ImageClassifier",
    data_preprocessor=dict(mean=[128] * 3, std=[64] * 3),
    backbone=dict(type="SmallImageResNet", depth=8, stem_channels=2, base_channels=2),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(type="LinearClsHead", num_classes=2, in_channels=8, loss=dict(type="REOTLoss")),
)
train_dataloader, val_dataloader, test_dataloader = [
    dict(
        batch_size=4,
        sampler=dict(type="DefaultSampler", shuffle=split == "train"),
        dataset=dict(
            type="ImageList",
            ann_file=f"{split}.txt",
            pipeline=[dict(type="LoadImageFromFile"), dict(type="PackInputs")],
        ),
    )
    for split in ("train", "val", "val")
]
val_evaluator = test_evaluator = dict(type="LongTailAccuracy", classwise=True)
train_cfg = dict(by_epoch=True, max_epochs=2, val_interval=2)
val_cfg = test_cfg = dict()
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.5))
default_hooks = dict(q_scheduler=dict(type="QSchedulerHook"))
