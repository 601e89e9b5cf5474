# Cross-entropy finds the objects, and a namer classifies each again by its crop and the names.
_base_ = "mask-rcnn_r50_fpn_ce_sample1e-3_ms-1x_lvis-v1.py"

model = dict(
    type="NamingRCNN",
    namer=dict(
        encoder="timm/ViT-B-16-SigLIP2",
        names=dict(synonyms="data/lvis_v1/annotations/lvis_v1_val.json"),  # only its categories
        weight=0.75,
        crops_a_class=60,
    ),
)
default_hooks = dict(namer=dict(type="FitNamerHook"))

pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="KeepPhoto"),
    dict(type="Resize", scale=(1333, 800), keep_ratio=True),
    dict(
        type="PackDetInputs",
        meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "photo"),
    ),
]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=pipeline))
del pipeline
