# A tiny DETR for the demo's scenes. `reot init --base` fills in the data and classes.
_base_ = "mask-rcnn_tiny_digits.py"

width = 64
attention = dict(embed_dims=width, num_heads=4, dropout=0.0)
ffn = dict(embed_dims=width, feedforward_channels=128, ffn_drop=0.0)
model = dict(
    _delete_=True,
    type="DETR",
    num_queries=12,
    data_preprocessor=dict(type="DetDataPreprocessor", mean=[128] * 3, std=[64] * 3),
    backbone=_base_.model.backbone | dict(out_indices=[1]),
    neck=dict(type="ChannelMapper", in_channels=[32], out_channels=width, act_cfg=None),
    encoder=dict(num_layers=1, layer_cfg=dict(self_attn_cfg=attention, ffn_cfg=ffn)),
    decoder=dict(
        num_layers=2,
        layer_cfg=dict(self_attn_cfg=attention, cross_attn_cfg=attention, ffn_cfg=ffn),
    ),
    positional_encoding=dict(num_feats=width // 2, normalize=True, temperature=20),
    bbox_head=dict(
        type="DETRHead",
        num_classes=None,
        embed_dims=width,
        loss_cls=dict(type="CrossEntropyLoss", bg_cls_weight=0.1, class_weight=1.0),
    ),
    train_cfg=dict(
        assigner=dict(
            type="HungarianAssigner",
            match_costs=[
                dict(type="ClassificationCost", weight=1.0),
                dict(type="BBoxL1Cost", weight=5.0, box_format="xywh"),
                dict(type="IoUCost", iou_mode="giou", weight=2.0),
            ],
        )
    ),
    test_cfg=dict(max_per_img=12),
)

steps = 2000
train_cfg = dict(max_iters=steps, val_interval=steps)
optim_wrapper = dict(optimizer=dict(lr=2e-3), clip_grad=dict(max_norm=0.1))
default_hooks = dict(checkpoint=dict(interval=steps))
