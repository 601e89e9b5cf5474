_base_ = "resnet32_reot-paper_cifar10-lt.py"

model = dict(head=dict(num_classes=100, loss=dict(gamma=0.74)))
default_hooks = dict(q_scheduler=dict(begin=0.785, end=0.823, sharpen_at=0.956))
train_dataloader = val_dataloader = test_dataloader = dict(
    dataset=dict(type="CIFAR100LT", data_root="data/cifar100")
)
