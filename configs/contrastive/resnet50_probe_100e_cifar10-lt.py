# Stage two of Appendix H.5, with cross-entropy. `--loss reot` corrects for the imbalance.
_base_ = "../cifar_lt/resnet32_reot-paper_cifar10-lt.py"

model = dict(
    type="LinearProbe",
    backbone=dict(type="ResNet_CIFAR", depth=50),
    head=dict(in_channels=2048, loss=dict(_delete_=True, type="SoftmaxCrossEntropyLoss")),
)
train_dataloader = dict(
    sampler=dict(type="DefaultSampler"),
    dataset=dict(pipeline=[dict(type="ShiftAndFlip"), _base_.pack]),
)
train_cfg = dict(_delete_=True, by_epoch=True, max_epochs=100, val_interval=10)
optim_wrapper = dict(optimizer=dict(lr=1.0, weight_decay=0))
param_scheduler = [dict(type="CosineAnnealingLR")]
del _base_.default_hooks.q_scheduler
default_hooks = dict(
    class_counts=dict(type="ClassCountsHook"),
    checkpoint=dict(by_epoch=True, interval=10),
)
log_processor = dict(by_epoch=True)
