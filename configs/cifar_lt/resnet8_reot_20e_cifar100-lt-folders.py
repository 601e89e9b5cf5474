_base_ = "resnet8_reot_20e_cifar10-lt-folders.py"

model = dict(head=dict(num_classes=100))
train_dataloader = dict(dataset=dict(data_root="data/cifar100_lt100"))
# Nothing is tuned on CIFAR-100, so all of its test images are for reporting.
_base_.test_dataloader.dataset = dict(
    _base_.test_dataloader.dataset.dataset, data_root="data/cifar100_lt100"
)
val_dataloader = val_evaluator = val_cfg = None
