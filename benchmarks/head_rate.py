"""How far the classifier's head should train from its prototypes, on training images alone.

python -m benchmarks.head_rate CONFIG

CONFIG is from `reot init`. A fifth of its training images is held out, and the head is trained as
the recipe does, at each learning rate.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.registry import MODELS

from mmpretrain.structures import DataSample

from reot_mm.data.counts import ClassCounts
from reot_mm.core.discriminant import label_weights
from reot_mm.core.prototype_fit import fit_prototypes
from reot_mm.data.samples import labels_and_groups, samples_of_images
from reot_mm.features.cache import DEFAULT_FOLDER
from reot_mm.features.embedding import Embedder
from reot_mm.runtime.configs import load_config
from reot_mm.runtime.launch import build_dataset

RATES, BINS = (0, 1e-4, 3e-4, 1e-3), 15


def main(config: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(10)
    cfg = load_config(config)
    dataset = build_dataset(cfg, cfg.train_dataloader.dataset)
    samples = samples_of_images(dataset, list(map(dataset.get_data_info, range(len(dataset)))))
    (encoder := MODELS.build(cfg.model.backbone)).load_pretrained()
    vectors = Embedder(encoder, Path(DEFAULT_FOLDER)).embed(samples).float()
    labels, groups = labels_and_groups(samples)
    held, head = torch.rand(len(labels)) < 0.2, MODELS.build(cfg.model.head)
    own, truth = labels[~held], torch.from_numpy(labels)
    weights = label_weights(own, groups[~held], head.num_classes)
    fit_prototypes(head.prototypes, vectors[~held], weights, groups[~held])
    counts = np.bincount(own, minlength=head.num_classes).tolist()
    head.loss_module.set_class_counts(ClassCounts(counts, counts))
    print("rate | balanced | top-1 | confidence | calibration error")
    for rate in RATES:
        head.log_gain.data.zero_()
        head.fc.weight.data = F.normalize(head.prototypes.directions + 1e-9)
        optimizer, rows = (
            torch.optim.AdamW([head.fc.weight, head.log_gain], rate, weight_decay=0),
            (~held).nonzero()[:, 0],
        )
        epochs = (rows[torch.randperm(len(rows))] for _ in range(cfg.train_cfg.max_epochs))
        batches = [x for epoch in epochs for x in epoch.split(cfg.train_dataloader.batch_size)]
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
        for batch in batches if rate else ():
            optimizer.zero_grad()
            labelled = [DataSample(gt_label=label) for label in truth[batch, None]]
            head.loss((vectors[batch],), labelled)["loss"].backward()
            optimizer.step()
            schedule.step()
        confidence, said = head((vectors[held],)).detach().softmax(1).max(1)
        right, sizes = (said == truth[held]).float(), truth[held].bincount()
        balanced = (truth[held].bincount(right) / sizes)[sizes > 0].mean()
        error = (confidence * BINS).long().bincount(confidence - right).abs().sum() / len(right)
        figures = balanced, right.mean(), confidence.mean(), error
        print(rate, *(f"{100 * float(each):.1f}" for each in figures), sep=" | ", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
