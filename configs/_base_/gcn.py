# The molecule model and recipe of Appendix H.3, with RE-OT. A child adds the three datasets.
custom_imports = dict(imports=["reot_mm"])

model = dict(
    type="MoleculeClassifier",
    backbone=dict(type="MoleculeGCN", num_layers=5, channels=256, dropout=0.1),
    head=dict(type="MoleculeHead", in_channels=256, num_tasks=1, loss=dict(type="REOTLoss")),
)
train_dataloader = dict(batch_size=32, sampler=dict(type="DefaultSampler", shuffle=True))
val_dataloader = test_dataloader = dict(
    batch_size=256, sampler=dict(type="DefaultSampler", shuffle=False)
)
val_evaluator = test_evaluator = dict(type="MoleculeMetric")

train_cfg = dict(by_epoch=True, max_epochs=30, val_interval=1)
val_cfg = test_cfg = dict()
optim_wrapper = dict(optimizer=dict(type="Adam", lr=1e-3))
default_hooks = dict(
    q_scheduler=dict(type="QSchedulerHook"),
    checkpoint=dict(
        type="CheckpointHook",
        interval=1,
        max_keep_ckpts=2,
        save_best="molecule/roc_auc",
        rule="greater",
    ),
    logger=dict(type="LoggerHook", interval=50),
    # So that every rank validates the model that the checkpoint holds.
    sync_buffers=dict(type="SyncBuffersHook"),
)
