import sys

sys.path.append(r"""{{ fileDirname }}""")
del sys
default_scope = 'mmdet'
custom_imports = dict(imports=['tiny_backbone', 'parts_8bfe6ffe'])
model = dict(
    _scope_='mmdet',
    backbone=dict(
        frozen=True,
        model_name='tiny_backbone.random',
        out_indices=(2, 3, 4),
        type='parts_8bfe6ffe.PretrainedBackbone',
    ),
    data_preprocessor=dict(
        bgr_to_rgb=True,
        mean=[123.675, 116.28, 103.53],
        pad_mask=True,
        pad_size_divisor=32,
        std=[58.395, 57.12, 57.375],
        type='DetDataPreprocessor',
    ),
    namer=dict(backbone='tiny_backbone.random', crop_size=32),
    neck=dict(
        in_channels=[8, 8, 8],
        in_strides=[8, 16, 32],
        out_channels=16,
        type='parts_8bfe6ffe.LightPyramid',
    ),
    roi_head=dict(
        bbox_head=dict(
            backbone_channels=48,
            bbox_coder=dict(
                target_means=[0.0, 0.0, 0.0, 0.0],
                target_stds=[0.1, 0.1, 0.2, 0.2],
                type='DeltaXYWHBBoxCoder',
            ),
            class_channels=16,
            fc_out_channels=16,
            in_channels=16,
            loss_bbox=dict(loss_weight=1.0, type='L1Loss'),
            loss_cls=dict(loss_weight=1.0, type='CrossEntropyLoss'),
            num_classes=3,
            reg_class_agnostic=True,
            roi_feat_size=7,
            type='parts_8bfe6ffe.LightBBoxHead',
        ),
        bbox_roi_extractor=dict(
            featmap_strides=[8, 16],
            finest_scale=64,
            out_channels=16,
            roi_layer=dict(output_size=7, sampling_ratio=1, type='RoIAlign'),
            type='parts_8bfe6ffe.LightRoIExtractor',
        ),
        mask_head=None,
        mask_roi_extractor=None,
        type='StandardRoIHead',
    ),
    rpn_head=dict(
        anchor_generator=dict(
            ratios=[0.5, 1.0, 2.0],
            scales=[2, 4],
            strides=[8, 16, 32, 64],
            type='AnchorGenerator',
        ),
        bbox_coder=dict(
            target_means=[0.0, 0.0, 0.0, 0.0],
            target_stds=[1.0, 1.0, 1.0, 1.0],
            type='DeltaXYWHBBoxCoder',
        ),
        feat_channels=16,
        in_channels=16,
        loss_bbox=dict(loss_weight=1.0, type='L1Loss'),
        loss_cls=dict(loss_weight=1.0, type='CrossEntropyLoss', use_sigmoid=True),
        type='parts_8bfe6ffe.LightRPNHead',
    ),
    test_cfg=dict(
        rcnn=dict(
            mask_thr_binary=0.5,
            max_per_img=100,
            nms=dict(iou_threshold=0.5, type='nms'),
            score_thr=0.05,
        ),
        rpn=dict(
            max_per_img=150,
            min_bbox_size=0,
            nms=dict(iou_threshold=0.7, type='nms'),
            nms_pre=300,
        ),
    ),
    train_cfg=dict(
        rcnn=dict(
            assigner=dict(
                ignore_iof_thr=-1,
                match_low_quality=True,
                min_pos_iou=0.5,
                neg_iou_thr=0.5,
                pos_iou_thr=0.5,
                type='MaxIoUAssigner',
            ),
            debug=False,
            mask_size=28,
            pos_weight=-1,
            sampler=dict(
                add_gt_as_proposals=True,
                neg_pos_ub=-1,
                num=64,
                pos_fraction=0.25,
                type='RandomSampler',
            ),
        ),
        rpn=dict(
            allowed_border=-1,
            assigner=dict(
                ignore_iof_thr=-1,
                match_low_quality=True,
                min_pos_iou=0.1,
                neg_iou_thr=0.3,
                pos_iou_thr=0.5,
                type='MaxIoUAssigner',
            ),
            debug=False,
            pos_weight=-1,
            sampler=dict(
                add_gt_as_proposals=False,
                neg_pos_ub=-1,
                num=128,
                pos_fraction=0.5,
                type='RandomSampler',
            ),
        ),
        rpn_proposal=dict(
            max_per_img=200,
            min_bbox_size=0,
            nms=dict(iou_threshold=0.7, type='nms'),
            nms_pre=200,
        ),
    ),
    type='parts_8bfe6ffe.NamingRCNN',
)
visualizer = dict(type='DetLocalVisualizer', name='visualizer')
score_threshold = 0.05452615208923817
test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='parts_8bfe6ffe.KeepPhoto'),
    dict(keep_ratio=True, scale=(160, 96), type='Resize'),
    dict(
        meta_keys=(
            'img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor', 'flip',
            'flip_direction', 'photo',
        ),
        type='PackDetInputs',
    ),
]
test_dataloader = dict(
    dataset=dict(
        type='BaseDetDataset',
        metainfo=dict(classes=['red', 'green', 'blue']),
        pipeline=test_pipeline,
    ),
)
