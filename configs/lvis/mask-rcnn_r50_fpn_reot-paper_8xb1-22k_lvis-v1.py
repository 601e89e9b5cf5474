# Appendix H.4 read literally: 22,000 iterations of 8 images from ImageNet weights, which is
# under two epochs. The appendix does not say what background gets; "joint" is our reading.
_base_ = "mask-rcnn_r50_fpn_ce_random_ms-1x_lvis-v1.py"

loss = dict(type="REOTLoss", lam=0.1, gamma=0.5, background="joint")
model = dict(roi_head=dict(bbox_head=dict(loss_cls=loss)))
default_hooks = dict(
    q_scheduler=dict(type="QSchedulerHook"), checkpoint=dict(by_epoch=False, interval=2000)
)

train_dataloader = dict(batch_size=1, sampler=dict(type="InfiniteSampler"))
auto_scale_lr = dict(base_batch_size=8)
train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters=22000, val_interval=22000)
_base_.param_scheduler[1].update(by_epoch=False, end=22000, milestones=[11000, 18000])
log_processor = dict(by_epoch=False)
