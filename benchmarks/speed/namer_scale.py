"""The time and memory of fitting a namer to LVIS's class counts, on synthetic vectors.

python -m benchmarks.speed.namer_scale lvis_v1_train_cat_info.json

It times choosing the crops and fitting the classifier, on one thread. Reading the crops is not
timed: that costs what the networks cost, for each crop that it reports.
"""

import json
import resource
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from reot_mm.core.discriminant import ROWS_AT_ONCE, label_weights
from reot_mm.core.exemplars import capped
from reot_mm.core.prototype_fit import fit_prototypes
from reot_mm.environment import describe_machine
from reot_mm.runtime.configs import load_config
from reot_mm.tasks.rcnn.naming.namer import Namer

PHOTOS = 100_170  # of LVIS v1's training set


def main(counts: Path) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    classes, rng = json.loads(counts.read_bytes()), np.random.default_rng(0)
    labels = np.repeat(np.arange(len(classes)), [each["instance_count"] for each in classes])
    photos = np.concatenate(
        [
            np.resize(rng.choice(PHOTOS, x["image_count"], False), x["instance_count"])
            for x in classes
        ]
    )
    settings = load_config("mask-rcnn_r50_fpn_ce-namer_sample1e-3_ms-1x_lvis-v1").model.namer
    namer = Namer(len(classes), **settings)
    means, width = 0.2 * torch.randn(namer.directions.shape), namer.texts.shape[1]
    texts = F.normalize(
        F.normalize(means[:, -width:]) + 2 * F.normalize(torch.randn(namer.texts.shape))
    )

    def drawn(own: torch.Tensor) -> torch.Tensor:
        return (means[own] + torch.randn(len(own), means.shape[1])) / width**0.5

    started = time.process_time()
    rows = capped(labels, photos, namer.crops_a_class)
    weights = label_weights(labels[rows], photos[rows], len(classes))
    seconds, own = time.process_time() - started, torch.from_numpy(labels[rows])
    descriptions = torch.cat([drawn(part).half() for part in own.split(ROWS_AT_ONCE)])
    started = time.process_time()
    print(fit_prototypes(namer, descriptions, weights, photos[rows], texts))
    seconds += time.process_time() - started
    every = torch.arange(len(classes))
    right = (namer.logits(drawn(every)).argmax(1) == every).float().mean()
    print(describe_machine())
    print(
        f"{len(rows):,} of {len(labels):,} objects of {len(classes):,} classes: {seconds:.0f} s; "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB for the whole process. "
        f"It names {right:.0%} of new samples, one of each class."
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
