# Stage two of the reduced recipe, with RE-OT. Choose another loss with `--loss`.
_base_ = "../cifar_lt/resnet8_reot_20e_cifar10-lt-folders.py"

model = dict(type="LinearProbe")
train_cfg = dict(max_epochs=8, val_interval=8)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="Adam", lr=0.05))
param_scheduler = [dict(type="CosineAnnealingLR", convert_to_iter_based=True)]
