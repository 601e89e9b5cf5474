_base_ = "resnet50_kcl_8xb32-400e_imagenet-lt.py"

model = dict(loss=dict(type="TSCLoss", lam=0.2, warmup=0.5))
# The learning rate starts again when the warm-up ends.
param_scheduler = [
    dict(type="CosineRestartLR", periods=[200, 200], restart_weights=[1, 1], eta_min=0)
]
