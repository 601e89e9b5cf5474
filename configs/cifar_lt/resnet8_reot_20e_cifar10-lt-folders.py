# The reduced recipe: minutes on one core. Reads data_root/{train,test}/CLASS/IMAGE.
_base_ = "../_base_/classifier_runtime.py"

model = dict(
    backbone=dict(type="SmallImageResNet", depth=8), head=dict(num_classes=10, in_channels=64)
)
data_preprocessor = dict(mean=[125.3, 123.0, 113.9], std=[63.0, 62.1, 66.7], to_rgb=True)

folders = dict(type="ClassFolders", data_root="data/cifar10_lt100", in_memory=True)
pack = dict(type="PackInputs", meta_keys=())
train_dataloader = dict(
    batch_size=128,
    drop_last=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(**folders, data_prefix="train", pipeline=[dict(type="ShiftAndFlip"), pack]),
)
# One half of the test images is for tuning, the other for reporting.
val_dataloader, test_dataloader = [
    dict(
        batch_size=128,
        sampler=dict(type="DefaultSampler", shuffle=False),
        dataset=dict(
            type="StratifiedPart",
            part=part,
            dataset=dict(**folders, data_prefix="test", pipeline=[pack]),
        ),
    )
    for part in (0, 1)
]

train_cfg = dict(by_epoch=True, max_epochs=20, val_interval=20)
optim_wrapper = dict(
    optimizer=dict(type="SGD", lr=0.2, momentum=0.9, weight_decay=5e-4, nesterov=True)
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=2, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=2, convert_to_iter_based=True),
]
