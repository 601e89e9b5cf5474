# A stock MMPreTrain config with the three lines, on a long-tailed training set.
_base_ = "mmpretrain::resnet/resnet18_8xb16_cifar10.py"
custom_imports = dict(imports=["reot_mm"])
model = dict(head=dict(loss=dict(type="REOTLoss")))
default_hooks = dict(q_scheduler=dict(type="QSchedulerHook"))

train_dataloader = dict(dataset=dict(type="CIFAR10LT", imbalance=100))
val_evaluator = test_evaluator = dict(type="LongTailAccuracy")
