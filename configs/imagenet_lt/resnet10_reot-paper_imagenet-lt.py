# The RE-OT authors' recipe, for a total batch of 512. They do not give the augmentation or the
# weight decay; these are the benchmark's usual ones.
_base_ = "../_base_/classifier_runtime.py"

model = dict(
    backbone=dict(type="ResNet10"),
    head=dict(num_classes=1000, in_channels=512, loss=dict(gamma=0.74)),
)
data_preprocessor = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="RandomResizedCrop", scale=224),
    dict(type="RandomFlip", prob=0.5),
    dict(type="ColorJitter", brightness=0.4, contrast=0.4, saturation=0.4),
    dict(type="PackInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="ResizeEdge", scale=256),
    dict(type="CenterCrop", crop_size=224),
    dict(type="PackInputs"),
]
train_dataloader, val_dataloader, test_dataloader = [
    dict(
        batch_size=512,
        num_workers=8,
        sampler=dict(type="DefaultSampler", shuffle=split == "train"),
        dataset=dict(
            type="ImageNetLT",
            data_root="data/imagenet",
            ann_file=f"ImageNet_LT_{split}.txt",
            pipeline=pipeline,
        ),
    )
    for split, pipeline in dict(train=train_pipeline, val=test_pipeline, test=test_pipeline).items()
]
val_evaluator = test_evaluator = dict(classwise=False)

train_cfg = dict(by_epoch=True, max_epochs=110, val_interval=10)
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.2, momentum=0.9, weight_decay=5e-4))
auto_scale_lr = dict(base_batch_size=512)
param_scheduler = [dict(type="CosineAnnealingLR")]
default_hooks = dict(q_scheduler=dict(unit="epoch", begin=75, end=78, sharpen_at=90))
