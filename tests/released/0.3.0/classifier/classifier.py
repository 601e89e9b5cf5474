# Label files of this run, format 1: [["classifier.val.json", "3373541a22e3290d"], ["classifier.train.json", "536249ea3f62850e"]]
custom_imports = dict(imports=['reot_mm', 'tiny_backbone'])
data_preprocessor = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True)
default_hooks = dict(
    random_state=dict(type='reot_mm.RandomStateHook'),
    checkpoint=dict(
        _scope_='mmpretrain',
        interval=10,
        max_keep_ckpts=2,
        save_optimizer=False,
        type='reot_mm.WholeCheckpointHook',
    ),
    feature_cache=dict(type='FeatureCacheHook'),
    head_start=dict(type='HeadStartHook'),
    logger=dict(_scope_='mmpretrain', interval=1000, type='LoggerHook'),
    param_scheduler=dict(_scope_='mmpretrain', type='ParamSchedulerHook'),
    q_scheduler=dict(type='QSchedulerHook', unit='fraction'),
    sampler_seed=dict(_scope_='mmpretrain', type='DistSamplerSeedHook'),
    timer=dict(_scope_='mmpretrain', type='IterTimerHook'),
    visualization=dict(_scope_='mmpretrain', enable=False, type='VisualizationHook'),
)
default_scope = 'mmpretrain'
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0),
)
load_from = None
log_level = 'INFO'
metainfo = dict(classes=['blue', 'green', 'red'])
model = dict(
    backbone=dict(frozen=True, model_name='tiny_backbone.random', type='PretrainedBackbone'),
    head=dict(
        centred=True,
        in_channels=8,
        loss=dict(gamma=1.0, type='REOTLoss'),
        num_classes=3,
        scale=25,
        type='CosineClsHead',
    ),
    neck=None,
    type='ImageClassifier',
)
on_gpu = False
optim_wrapper = dict(optimizer=dict(lr=0.001, type='AdamW', weight_decay=0))
param_scheduler = [dict(convert_to_iter_based=True, type='CosineAnnealingLR')]
randomness = dict(seed=0)
resume = False
test_cfg = dict()
test_dataloader = dict(
    batch_size=64,
    dataset=dict(
        ann_file='classifier.val.json',
        metainfo=dict(classes=['blue', 'green', 'red']),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(backend='pillow', interpolation='bicubic', scale=(32, 32), type='Resize'),
            dict(type='PackInputs'),
        ],
        type='BaseDataset',
    ),
    num_workers=0,
    pin_memory=False,
    sampler=dict(shuffle=False, type='DefaultSampler'),
    collate_fn=dict(type='default_collate'),
    persistent_workers=False,
)
test_evaluator = dict(classwise=True, type='LongTailAccuracy')
train_cfg = dict(by_epoch=True, max_epochs=10, val_interval=10)
train_dataloader = dict(
    batch_size=128,
    dataset=dict(
        ann_file='classifier.train.json',
        metainfo=dict(classes=['blue', 'green', 'red']),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(backend='pillow', interpolation='bicubic', scale=(32, 32), type='Resize'),
            dict(type='PackInputs'),
        ],
        type='BaseDataset',
    ),
    num_workers=0,
    pin_memory=False,
    sampler=dict(shuffle=True, type='DefaultSampler'),
    collate_fn=dict(type='default_collate'),
    persistent_workers=False,
)
val_cfg = dict()
val_dataloader = dict(
    batch_size=64,
    dataset=dict(
        ann_file='classifier.val.json',
        metainfo=dict(classes=['blue', 'green', 'red']),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(backend='pillow', interpolation='bicubic', scale=(32, 32), type='Resize'),
            dict(type='PackInputs'),
        ],
        type='BaseDataset',
    ),
    num_workers=0,
    pin_memory=False,
    sampler=dict(shuffle=False, type='DefaultSampler'),
    collate_fn=dict(type='default_collate'),
    persistent_workers=False,
)
val_evaluator = dict(classwise=True, type='LongTailAccuracy')
vis_backends = [dict(_scope_='mmpretrain', type='LocalVisBackend')]
visualizer = dict(
    _scope_='mmpretrain',
    type='UniversalVisualizer',
    vis_backends=[dict(type='LocalVisBackend')],
)
work_dir = 'classifier'
launcher = 'none'
