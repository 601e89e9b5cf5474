# The CIFAR recipe of TSC's authors, for a total batch of 1,024.
_base_ = "resnet50_reot_500e_cifar10-lt.py"

model = dict(
    backbone=dict(type="SmallImageResNet", depth=32),
    neck=dict(in_channels=64, hid_channels=64),
    loss=dict(_delete_=True, type="KCLLoss", temperature=0.1),
)
del _base_.default_hooks.q_scheduler
train_dataloader = dict(batch_size=1024)
auto_scale_lr = dict(base_batch_size=1024)
train_cfg = dict(max_epochs=1000)
param_scheduler = [dict(type="CosineAnnealingLR")]
