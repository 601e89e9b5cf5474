# Stage two of TSC's authors on CIFAR: LDAM with class weights.
_base_ = "resnet50_probe_100e_cifar10-lt.py"

model = dict(
    backbone=dict(type="SmallImageResNet", depth=32),
    head=dict(type="CosineClsHead", in_channels=64, loss=dict(type="LDAMLoss")),
)
train_dataloader = dict(batch_size=128)
auto_scale_lr = dict(base_batch_size=128)
train_cfg = dict(max_epochs=200)
optim_wrapper = dict(optimizer=dict(lr=0.1))
param_scheduler = [dict(type="MultiStepLR", milestones=[140, 180, 190])]
