_base_ = "resnet50_reot_500e_cifar10-lt.py"

model = dict(num_classes=100)
cifar = dict(type="CIFAR100LT", data_root="data/cifar100")
train_dataloader = dict(dataset=cifar)
val_dataloader = test_dataloader = dict(dataset=dict(references=cifar, queries=cifar))
val_evaluator = test_evaluator = [dict(type="KNNAccuracy"), dict(type="FeatureMeasures")]
