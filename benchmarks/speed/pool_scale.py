"""The time and memory of learning from a large pool, and of drafting it, on synthetic vectors.

python -m benchmarks.speed.pool_scale fit|draft [--pool 100000] [--classes 1203]

They are as wide as the default classifier's. Each class has 1 to 20 labelled ones.
"""

import argparse
import resource
import time

import numpy as np
import torch
import torch.nn.functional as F

from reot_mm.core.discriminant import label_weights
from reot_mm.core.drafting import NO_LABEL, draft
from reot_mm.core.prototype_fit import fit_prototypes
from reot_mm.core.prototypes import Prototypes
from reot_mm.core.unlabelled import Pool
from reot_mm.environment import describe_machine

WIDTHS = [768, 768]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["fit", "draft"])
    parser.add_argument("--pool", type=int, default=100_000)
    parser.add_argument("--classes", type=int, default=1203)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    classes, size = arguments.classes, arguments.pool
    points = torch.randn(classes, 2, WIDTHS[0])
    texts = F.normalize(points[:, 1] + torch.randn(classes, WIDTHS[1]))

    def drawn(labels: torch.Tensor) -> torch.Tensor:
        noisy = (points[x] + 7 * torch.randn(len(x), 2, WIDTHS[0]) for x in labels.split(8192))
        return torch.cat([F.normalize(each, dim=2).flatten(1).half() for each in noisy])

    labels = np.repeat(np.arange(classes), np.geomspace(20, 1, classes).round().astype(int))
    known, pool = drawn(torch.from_numpy(labels)), drawn(torch.randint(classes, (size,)))
    started = time.process_time()
    if arguments.job == "draft":
        draft(pool, WIDTHS, np.full(size, NO_LABEL), np.arange(size), classes, texts)
    else:
        photos, prototypes = np.arange(len(labels)), Prototypes(classes, WIDTHS, WIDTHS[1])
        weights, unlabelled = label_weights(labels, photos, classes), Pool(pool, np.arange(size))
        print(fit_prototypes(prototypes, known, weights, photos, texts, pool=unlabelled).pool)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(describe_machine(), f"\n{size:,}: {time.process_time() - started:.0f} s, {peak:.1f} GB")


if __name__ == "__main__":
    main()
