# Recommended: the authors' recipe, with the schedule that did best in our reduced one.
_base_ = "resnet32_reot-paper_cifar10-lt.py"

model = dict(head=dict(loss=dict(gamma=0.75)))
default_hooks = dict(q_scheduler=dict(begin=0.3, end=0.6, sharpen_at=None))
