# The reduced recipe: up to a quarter of an hour on one core.
# Reads data_root/{train,test}/CLASS/IMAGE.
_base_ = "../_base_/contrastive.py"

model = dict(
    num_classes=10,
    backbone=dict(type="SmallImageResNet", depth=8),
    neck=dict(in_channels=64, hid_channels=128),
    loss=dict(type="REOTContrastiveLoss", temperature=0.1),
)
default_hooks = dict(q_scheduler=dict(type="QSchedulerHook"))
data_preprocessor = dict(mean=[125.3, 123.0, 113.9], std=[63.0, 62.1, 66.7], to_rgb=True)

folders = dict(type="ClassFolders", data_root="data/cifar10_lt100", in_memory=True)
pack = dict(type="PackInputs", meta_keys=())
train_dataloader = dict(
    batch_size=128,
    drop_last=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(**folders, data_prefix="train", pipeline=[dict(type="TwoViews", size=32), pack]),
)
# One half of the test images is for tuning, the other for reporting.
val_dataloader, test_dataloader = [
    dict(
        batch_size=128,
        sampler=dict(type="DefaultSampler", shuffle=False),
        dataset=dict(
            type="ReferencesAndQueries",
            references=dict(**folders, data_prefix="train", pipeline=[pack]),
            queries=dict(
                type="StratifiedPart",
                part=part,
                dataset=dict(**folders, data_prefix="test", pipeline=[pack]),
            ),
        ),
    )
    for part in (0, 1)
]
val_evaluator = test_evaluator = [dict(type="KNNAccuracy"), dict(type="FeatureMeasures", k=3)]

train_cfg = dict(by_epoch=True, max_epochs=16, val_interval=16)
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.2, momentum=0.9, weight_decay=5e-4))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=1, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=1, convert_to_iter_based=True),
]
