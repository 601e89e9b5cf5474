# Label files of this run, format 1: [["objects/val.json", "53fe092dbed64b15"], ["objects/train.json", "588226f5e80ae2b9"]]
auto_scale_lr = dict(base_batch_size=2, enable=False)
backend_args = None
custom_imports = dict(imports=['reot_mm', 'tiny_backbone'])
data_root = 'data/coco/'
dataset_type = 'CocoDataset'
default_hooks = dict(
    random_state=dict(type='reot_mm.RandomStateHook'),
    checkpoint=dict(
        _scope_='mmdet',
        interval=60,
        max_keep_ckpts=1,
        save_optimizer=False,
        type='reot_mm.WholeCheckpointHook',
    ),
    feature_cache=dict(type='FeatureCacheHook'),
    logger=dict(_scope_='mmdet', interval=1000, type='LoggerHook'),
    namer=dict(type='FitNamerHook'),
    param_scheduler=dict(_scope_='mmdet', type='ParamSchedulerHook'),
    sampler_seed=dict(_scope_='mmdet', type='DistSamplerSeedHook'),
    timer=dict(_scope_='mmdet', type='IterTimerHook'),
    visualization=dict(_scope_='mmdet', type='DetVisualizationHook'),
    class_counts=dict(type='ClassCountsHook'),
)
default_scope = 'mmdet'
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0),
)
load = dict(type='LoadImageFromFile')
load_from = None
log_level = 'INFO'
log_processor = dict(_scope_='mmdet', by_epoch=True, type='LogProcessor', window_size=50)
metainfo = dict(classes=['red', 'green', 'blue'])
model = dict(
    _scope_='mmdet',
    backbone=dict(
        frozen=True,
        model_name='tiny_backbone.random',
        out_indices=(2, 3, 4),
        type='PretrainedBackbone',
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
    neck=dict(in_channels=[8, 8, 8], in_strides=[8, 16, 32], out_channels=16, type='LightPyramid'),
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
            type='LightBBoxHead',
        ),
        bbox_roi_extractor=dict(
            featmap_strides=[8, 16],
            finest_scale=64,
            out_channels=16,
            roi_layer=dict(output_size=7, sampling_ratio=1, type='RoIAlign'),
            type='LightRoIExtractor',
        ),
        mask_head=None,
        mask_roi_extractor=None,
        type='FastStandardRoIHead',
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
        type='LightRPNHead',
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
    type='NamingRCNN',
)
objects = dict(type='LoadAnnotations', with_mask=True)
on_gpu = False
optim_wrapper = dict(
    _scope_='mmdet',
    optimizer=dict(lr=0.01, type='AdamW', weight_decay=0.05),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.02))),
    type='OptimWrapper',
)
pack = dict(type='PackDetInputs')
param_scheduler = [
    dict(by_epoch=False, end=100, start_factor=0.05, type='LinearLR'),
    dict(convert_to_iter_based=True, type='CosineAnnealingLR'),
]
randomness = dict(seed=0)
resize = dict(keep_ratio=True, scale=(853, 512), type='Resize')
resume = False
test_cfg = dict(_scope_='mmdet', type='TestLoop')
test_dataloader = dict(
    batch_size=1,
    dataset=dict(
        ann_file='objects/val.json',
        data_prefix=dict(img='objects'),
        metainfo=dict(classes=['red', 'green', 'blue']),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='KeepPhoto'),
            dict(keep_ratio=True, scale=(160, 96), type='Resize'),
            dict(
                meta_keys=(
                    'img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor', 'flip',
                    'flip_direction', 'photo',
                ),
                type='PackDetInputs',
            ),
        ],
        test_mode=True,
        type='AnnotatedImages',
    ),
    drop_last=False,
    num_workers=0,
    persistent_workers=False,
    pin_memory=False,
    sampler=dict(_scope_='mmdet', shuffle=False, type='DefaultSampler'),
)
test_evaluator = dict(
    ann_file='objects/val.json',
    classwise=True,
    metric=['bbox'],
    rare_by='photos',
    type='FastCocoMetric',
)
test_pipeline = [
    dict(_scope_='mmdet', backend_args=None, type='LoadImageFromFile'),
    dict(_scope_='mmdet', keep_ratio=True, scale=(1333, 800), type='Resize'),
    dict(_scope_='mmdet', type='LoadAnnotations', with_bbox=True, with_mask=True),
    dict(
        _scope_='mmdet',
        meta_keys=('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor'),
        type='PackDetInputs',
    ),
]
train_cfg = dict(_scope_='mmdet', max_epochs=60, type='EpochBasedTrainLoop', val_interval=60)
train_dataloader = dict(
    batch_sampler=dict(_scope_='mmdet', type='AspectRatioBatchSampler'),
    batch_size=2,
    dataset=dict(
        ann_file='objects/train.json',
        data_prefix=dict(img='objects'),
        metainfo=dict(classes=['red', 'green', 'blue']),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_mask=False),
            dict(keep_ratio=True, scale=(160, 96), type='Resize'),
            dict(type='PackDetInputs'),
        ],
        type='AnnotatedImages',
        with_masks=False,
    ),
    num_workers=0,
    persistent_workers=False,
    pin_memory=False,
    sampler=dict(_scope_='mmdet', shuffle=True, type='DefaultSampler'),
)
train_pipeline = [
    dict(_scope_='mmdet', backend_args=None, type='LoadImageFromFile'),
    dict(_scope_='mmdet', type='LoadAnnotations', with_bbox=True, with_mask=True),
    dict(_scope_='mmdet', keep_ratio=True, scale=(1333, 800), type='Resize'),
    dict(_scope_='mmdet', prob=0.5, type='RandomFlip'),
    dict(_scope_='mmdet', type='PackDetInputs'),
]
val_cfg = dict(_scope_='mmdet', type='ValLoop')
val_dataloader = dict(
    batch_size=1,
    dataset=dict(
        ann_file='objects/val.json',
        data_prefix=dict(img='objects'),
        metainfo=dict(classes=['red', 'green', 'blue']),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='KeepPhoto'),
            dict(keep_ratio=True, scale=(160, 96), type='Resize'),
            dict(
                meta_keys=(
                    'img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor', 'flip',
                    'flip_direction', 'photo',
                ),
                type='PackDetInputs',
            ),
        ],
        test_mode=True,
        type='AnnotatedImages',
    ),
    drop_last=False,
    num_workers=0,
    persistent_workers=False,
    pin_memory=False,
    sampler=dict(_scope_='mmdet', shuffle=False, type='DefaultSampler'),
)
val_evaluator = dict(
    ann_file='objects/val.json',
    classwise=True,
    metric=['bbox'],
    rare_by='photos',
    type='FastCocoMetric',
)
vis_backends = [dict(_scope_='mmdet', type='LocalVisBackend')]
visualizer = dict(
    _scope_='mmdet',
    name='visualizer',
    type='DetLocalVisualizer',
    vis_backends=[dict(type='LocalVisBackend')],
)
width = 64
work_dir = 'detector'
launcher = 'none'
