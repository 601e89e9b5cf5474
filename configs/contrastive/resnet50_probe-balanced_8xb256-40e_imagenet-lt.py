# Stage two of TSC's authors: cross-entropy with class-balanced sampling, for eight GPUs.
_base_ = "../imagenet_lt/resnet50_reot-paper_8xb64_imagenet-lt.py"

model = dict(
    type="LinearProbe", head=dict(loss=dict(_delete_=True, type="SoftmaxCrossEntropyLoss"))
)
del _base_.train_dataloader.dataset.pipeline[3]  # the colour jitter
train_dataloader = dict(batch_size=256, sampler=dict(type="ClassBalancedSampler"))
auto_scale_lr = dict(base_batch_size=2048)
train_cfg = dict(max_epochs=40)
optim_wrapper = dict(optimizer=dict(lr=10.0, weight_decay=0))
param_scheduler = [dict(type="MultiStepLR", milestones=[20, 30])]
del _base_.default_hooks.q_scheduler
default_hooks = dict(class_counts=dict(type="ClassCountsHook"))
