_base_ = "resnet32_kcl_1000e_cifar10-lt.py"

model = dict(loss=dict(type="TSCLoss", lam=0.2, warmup=0.5))
# The learning rate starts again when the warm-up ends.
param_scheduler = [
    dict(type="CosineRestartLR", periods=[500, 500], restart_weights=[1, 1], eta_min=0)
]
