"""A dataset as the default model's stored vectors, and the default classifier on those alone.

That is what `reot train` computes, without its minute of reading files for each run.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mmpretrain.structures import DataSample
from torch import Tensor

from reot_mm.core.discriminant import label_weights, ranks_within
from reot_mm.core.prototype_fit import Fit, fit_prototypes
from reot_mm.core.unlabelled import Pool
from reot_mm.data.counts import ClassCounts
from reot_mm.data.formats import survey_data
from reot_mm.data.samples import Sample, labels_and_groups
from reot_mm.data.survey import Source
from reot_mm.runtime.configs import SHIPPED, load_config
from reot_mm.tasks.classifier.heads import CosineClsHead
from reot_mm.tasks.recipe import RecipeOptions
from reot_mm.workflows.audit import describe

RECIPE = load_config(SHIPPED / "_base_/frozen_classifier.py")


class Vectors(NamedTuple):
    values: Tensor
    labels: np.ndarray
    groups: np.ndarray
    widths: list[int]
    texts: Tensor | None
    classes: list[str]
    rare: np.ndarray  # [K] booleans
    samples: Sequence[Sample]  # as they were read

    def take(self, rows: np.ndarray) -> "Vectors":
        own = self.values[torch.from_numpy(rows)]
        return self._replace(values=own, labels=self.labels[rows], groups=self.groups[rows])


def read(path: Path, **options: Any) -> Vectors:
    """Of the split that ``path`` names, and of no other. ``options`` are those of `reot init`."""
    survey = survey_data(Source(path))
    survey.splits = {"train": survey.splits["train"]}
    data, rare = describe(survey, RecipeOptions(**options)), np.isin(survey.classes, survey.rare())
    labels, groups = labels_and_groups(data.samples)
    return Vectors(
        data.descriptions,
        labels,
        groups,
        data.widths,
        data.texts,
        survey.classes,
        rare,
        data.samples,
    )


def parted(data: Vectors, share: float, seed: int) -> tuple[Vectors, Vectors]:
    """That share of each class's photos, and at least one; and the rest."""
    _, first, photos = np.unique(data.groups, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first))
    labels, chosen = data.labels[first][order], np.zeros(len(first), bool)
    chosen[order] = ranks_within(labels) < np.round(share * np.bincount(labels)).clip(1)[labels]
    return data.take(np.flatnonzero(chosen[photos])), data.take(np.flatnonzero(~chosen[photos]))


def fitted_head(data: Vectors, pool: Pool | None = None) -> tuple[CosineClsHead, Fit]:
    classes, text_width = len(data.classes), 0 if data.texts is None else data.texts.shape[1]
    prototypes = {"widths": data.widths, "text_width": text_width}
    loss = {"type": "REOTLoss", "gamma": 1.0}
    head: Any = CosineClsHead(classes, sum(data.widths), prototypes=prototypes, loss=loss)
    weights = label_weights(data.labels, data.groups, classes)
    fit = fit_prototypes(head.prototypes, data.values, weights, data.groups, data.texts, pool=pool)
    return head, fit


def train(head: Any, data: Vectors, seed: int, rate: float | None = None) -> None:
    """From its prototypes, at the recipe's learning rate unless one is given."""
    torch.manual_seed(seed)
    counts = np.bincount(data.labels, minlength=head.num_classes).tolist()
    head.loss_module.set_class_counts(ClassCounts(counts, counts))
    head.log_gain.data.zero_()
    head.fc.weight.data = F.normalize(head.prototypes.directions + 1e-9)
    rate = RECIPE.optim_wrapper.optimizer.lr if rate is None else rate
    optimizer = torch.optim.AdamW([head.fc.weight, head.log_gain], rate, weight_decay=0)
    epochs = (torch.randperm(len(data.labels)) for _ in range(RECIPE.train_cfg.max_epochs))
    batches = [x for epoch in epochs for x in epoch.split(RECIPE.train_dataloader.batch_size)]
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    samples = [DataSample(gt_label=label) for label in torch.from_numpy(data.labels)[:, None]]
    for batch in batches if rate else ():
        optimizer.zero_grad()
        head.loss((data.values[batch],), [samples[x] for x in batch.tolist()])["loss"].backward()
        optimizer.step()
        schedule.step()


def balanced_accuracy(said: np.ndarray, labels: np.ndarray) -> float:
    sizes = np.bincount(labels)
    return 100 * float((np.bincount(labels, said == labels)[sizes > 0] / sizes[sizes > 0]).mean())
