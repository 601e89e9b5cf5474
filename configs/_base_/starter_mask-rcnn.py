# Mask R-CNN for a small dataset: smaller images, and AdamW, which needs no tuning to the batch.
# `reot init` adds the backbone, the data and the classes.
_base_ = "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"

# Rare classes score low, so AP needs a low threshold.
model = dict(test_cfg=dict(rcnn=dict(score_thr=1e-3)))
for loader in (_base_.train_dataloader, _base_.val_dataloader, _base_.test_dataloader):
    for step in loader.dataset.pipeline:
        if step.type == "Resize":
            step.scale = (853, 512)
del loader, step

optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=2e-4, weight_decay=0.05))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=20),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
default_hooks = dict(checkpoint=dict(max_keep_ckpts=2), logger=dict(interval=10))
