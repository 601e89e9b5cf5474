# The RE-OT authors' recipe. For another imbalance, such as their 10 or 200:
#   --cfg-options train_dataloader.dataset.imbalance=200
_base_ = "../_base_/classifier_runtime.py"

model = dict(
    backbone=dict(type="SmallImageResNet", depth=32),
    head=dict(num_classes=10, in_channels=64, loss=dict(gamma=0.76)),
)
data_preprocessor = dict(mean=[125.3, 123.0, 113.9], std=[63.0, 62.1, 66.7])

cifar = dict(type="CIFAR10LT", data_root="data/cifar10")
pack = dict(type="PackInputs", meta_keys=())
train_pipeline = [
    dict(type="ShiftAndFlip"),
    dict(type="CIFARAutoAugment"),
    dict(type="Cutout", shape=16, prob=1.0, pad_val=(125, 123, 114)),
    pack,
]
train_dataloader = dict(
    batch_size=512,
    num_workers=8,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(**cifar, split="train", imbalance=100, pipeline=train_pipeline),
)
val_dataloader = test_dataloader = dict(
    batch_size=512,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(**cifar, split="test", imbalance=1, pipeline=[pack]),
)

train_cfg = dict(by_epoch=False, max_iters=15000, val_interval=1000)
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.1, momentum=0.9, weight_decay=5e-4))
auto_scale_lr = dict(base_batch_size=512)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.5, by_epoch=False, end=800),
    dict(type="CosineAnnealingLR", by_epoch=False, begin=800),
]
default_hooks = dict(
    q_scheduler=dict(begin=0.733, end=0.733, sharpen_at=0.953),
    checkpoint=dict(by_epoch=False, interval=1000),
)
log_processor = dict(by_epoch=False)
