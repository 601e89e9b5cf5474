# The same for data that has only boxes.
_base_ = "starter_mask-rcnn.py"

model = dict(type="FasterRCNN", roi_head=dict(mask_head=None, mask_roi_extractor=None))
for loader in (_base_.train_dataloader, _base_.val_dataloader, _base_.test_dataloader):
    for step in loader.dataset.pipeline:
        if step.type == "LoadAnnotations":
            step.with_mask = False
del loader, step
