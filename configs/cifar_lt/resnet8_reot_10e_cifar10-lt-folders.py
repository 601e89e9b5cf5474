# The reduced recipe: five minutes on one core.
_base_ = "resnet8_reot_20e_cifar10-lt-folders.py"

train_cfg = dict(max_epochs=10, val_interval=10)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=1, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=1, convert_to_iter_based=True),
]
