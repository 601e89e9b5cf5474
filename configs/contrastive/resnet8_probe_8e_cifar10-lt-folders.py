# Stage two of the reduced recipe, with RE-OT. Choose another loss with `--loss`.
_base_ = "../cifar_lt/resnet8_reot_20e_cifar10-lt-folders.py"

model = dict(
    type="LinearProbe",
    # Standardised features: the methods' differ in scale, and a short probe underfits small ones.
    neck=[dict(type="GlobalAveragePooling"), dict(type="ClsBatchNormNeck", input_features=64)],
)
# Stage one never saw the black borders of a shifted image.
train_dataloader = dict(dataset=dict(pipeline=[dict(type="PackInputs", meta_keys=())]))
train_cfg = dict(max_epochs=8, val_interval=8)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="Adam", lr=0.05))
param_scheduler = [dict(type="CosineAnnealingLR", convert_to_iter_based=True)]
