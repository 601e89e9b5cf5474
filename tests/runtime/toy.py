"""A classifier and a dataset that need only mmengine, for tests of the hooks."""

import uuid

import torch
from mmengine.dataset import BaseDataset
from mmengine.model import BaseModel
from mmengine.registry import MODELS
from mmengine.runner import Runner

LABELS = [0] * 8 + [1] * 3 + [2]


class ToyDataset(BaseDataset):
    def __init__(self, labels=LABELS, classes="abc"):
        self.labels = labels
        super().__init__(metainfo=dict(classes=tuple(classes)))

    def load_data_list(self):
        return [dict(gt_label=label) for label in self.labels]

    def get_cat_ids(self, index):
        return [self.labels[index]]

    def __getitem__(self, index):
        return dict(labels=self.labels[index])


class ToyModel(BaseModel):
    """Its logits are its bias, so it can only learn the class prior."""

    def __init__(self, loss, num_classes=3):
        super().__init__()
        self.num_classes = num_classes
        self.bias = torch.nn.Parameter(torch.zeros(num_classes))
        self.loss_module = MODELS.build(loss)
        self.history = []

    def forward(self, labels, mode):
        loss = self.loss_module
        self.history.append((getattr(loss, "ramp", None), getattr(loss, "exponent", None)))
        return dict(loss=loss(self.bias.expand(len(labels), -1), labels))


def toy_runner(work_dir, loss=None, hook=None, dataset=None, loader=None, classes=3, **settings):
    """Four epochs of three steps, unless ``settings`` say otherwise."""
    hooks = dict(logger=dict(type="LoggerHook", interval=1))
    if hook is not False:
        hooks["q_scheduler"] = dict(type="QSchedulerHook") | (hook or {})
    defaults = dict(
        train_dataloader=dict(
            dataset=ToyDataset() if dataset is None else dataset,
            batch_size=4,
            sampler=dict(type="DefaultSampler"),
            collate_fn=dict(type="default_collate"),
        )
        | (loader or {}),
        train_cfg=dict(by_epoch=True, max_epochs=4),
        optim_wrapper=dict(optimizer=dict(type="SGD", lr=0.5)),
        default_hooks=hooks,
        experiment_name=uuid.uuid4().hex,  # Runners of one name would share a log
        randomness=dict(seed=0),
    )
    model = ToyModel(dict(type="REOTLoss") | (loss or {}), classes)
    return Runner(model, str(work_dir), **defaults | settings)
