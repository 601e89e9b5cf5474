_base_ = "resnet50_kcl_8xb32-400e_imagenet-lt.py"

model = dict(num_classes=8142)
train, val = [
    dict(type="INaturalist2018", data_root="data/inat2018", ann_file=f"iNaturalist18_{split}.txt")
    for split in ("train", "val")
]
train_dataloader = dict(dataset=train)
val_dataloader = test_dataloader = dict(dataset=dict(references=train, queries=val))
