# For kill_and_resume: the reduced CIFAR-10-LT recipe with tiny epochs, most of them in mid-ramp.
_base_ = "../configs/cifar_lt/resnet8_reot_20e_cifar10-lt-folders.py"

randomness = dict(seed=0)
images = dict(
    type="ClassFolders",
    data_root="data/cifar10_lt100/train",
    in_memory=True,
    pipeline=[dict(type="ShiftAndFlip"), dict(type="PackInputs")],
)
subset = dict(type="LongTailedSubset", imbalance=10, max_count=40, dataset=images)
train_dataloader = dict(batch_size=32, dataset=dict(_delete_=True, **subset))
train_cfg = dict(max_epochs=150, val_interval=150)
default_hooks = dict(q_scheduler=dict(begin=0.02, end=0.9))
