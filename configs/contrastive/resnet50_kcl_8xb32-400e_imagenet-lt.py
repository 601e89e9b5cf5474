# The recipe of TSC's authors, on MoCo v2, for eight GPUs.
_base_ = "../_base_/contrastive.py"

model = dict(
    type="MomentumContrastive",
    num_classes=1000,
    queue_len=65536,
    momentum=0.999,
    backbone=dict(type="ResNet", depth=50),
    neck=dict(in_channels=2048, hid_channels=2048),
    loss=dict(type="KCLLoss", temperature=0.07),
)
data_preprocessor = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True)

images = dict(type="ImageNetLT", data_root="data/imagenet")
load, pack = dict(type="LoadImageFromFile"), dict(type="PackInputs")
train_pipeline = [load, dict(type="TwoViews", size=224, blur=0.5), pack]
crop = [load, dict(type="ResizeEdge", scale=256), dict(type="CenterCrop", crop_size=224), pack]
train_dataloader = dict(
    batch_size=32,
    num_workers=8,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(**images, ann_file="ImageNet_LT_train.txt", pipeline=train_pipeline),
)
val_dataloader, test_dataloader = [
    dict(
        batch_size=128,
        num_workers=8,
        sampler=dict(type="DefaultSampler", shuffle=False),
        dataset=dict(
            type="ReferencesAndQueries",
            references=dict(**images, ann_file="ImageNet_LT_train.txt", pipeline=crop),
            queries=dict(**images, ann_file=f"ImageNet_LT_{split}.txt", pipeline=crop),
        ),
    )
    for split in ("val", "test")
]

train_cfg = dict(by_epoch=True, max_epochs=400, val_interval=50)
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.1, momentum=0.9, weight_decay=1e-4))
auto_scale_lr = dict(base_batch_size=256)
param_scheduler = [dict(type="CosineAnnealingLR")]
