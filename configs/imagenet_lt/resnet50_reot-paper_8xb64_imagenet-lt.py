# The authors' ResNet-10 recipe with ResNet-50, on eight GPUs. They report no such run.
_base_ = "resnet10_reot-paper_imagenet-lt.py"

model = dict(backbone=dict(type="ResNet", depth=50), head=dict(in_channels=2048))
train_dataloader = val_dataloader = test_dataloader = dict(batch_size=64)
