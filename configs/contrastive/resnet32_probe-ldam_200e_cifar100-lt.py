_base_ = "resnet32_probe-ldam_200e_cifar10-lt.py"

model = dict(head=dict(num_classes=100))
train_dataloader = val_dataloader = test_dataloader = dict(
    dataset=dict(type="CIFAR100LT", data_root="data/cifar100")
)
