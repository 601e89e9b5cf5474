_base_ = "resnet50_probe-balanced_8xb256-40e_imagenet-lt.py"

model = dict(head=dict(num_classes=8142))
images = dict(type="INaturalist2018", data_root="data/inat2018")
train_dataloader = dict(dataset=dict(**images, ann_file="iNaturalist18_train.txt"))
val_dataloader = test_dataloader = dict(dataset=dict(**images, ann_file="iNaturalist18_val.txt"))
optim_wrapper = dict(optimizer=dict(lr=30.0))
