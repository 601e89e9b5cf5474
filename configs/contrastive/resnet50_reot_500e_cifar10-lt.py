# Appendix H.5. Its baselines are `--loss simclr` and `--loss supcon`. The warm-up of the learning
# rate is that of SupCon, which H.5 follows.
_base_ = "../_base_/contrastive.py"

model = dict(
    num_classes=10,
    backbone=dict(type="ResNet_CIFAR", depth=50),
    neck=dict(in_channels=2048, hid_channels=2048),
    loss=dict(type="REOTContrastiveLoss", gamma=0.5, temperature=0.1),
)
default_hooks = dict(q_scheduler=dict(type="QSchedulerHook"))
data_preprocessor = dict(mean=[125.3, 123.0, 113.9], std=[63.0, 62.1, 66.7])

cifar = dict(type="CIFAR10LT", data_root="data/cifar10")
pack = dict(type="PackInputs", meta_keys=())
views = dict(type="TwoViews", size=32, channel_order="rgb")
train_dataloader = dict(
    batch_size=512,
    num_workers=8,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(**cifar, split="train", imbalance=100, pipeline=[views, pack]),
)
val_dataloader = test_dataloader = dict(
    batch_size=512,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="ReferencesAndQueries",
        references=dict(**cifar, split="train", imbalance=100, pipeline=[pack]),
        queries=dict(**cifar, split="test", imbalance=1, pipeline=[pack]),
    ),
)
# Of ten classes, the ten nearest would be all.
val_evaluator = test_evaluator = [dict(type="KNNAccuracy"), dict(type="FeatureMeasures", k=3)]

train_cfg = dict(by_epoch=True, max_epochs=500, val_interval=50)
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.5, momentum=0.9, weight_decay=1e-4))
auto_scale_lr = dict(base_batch_size=512)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, end=10, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=10),
]
