"""How far the classifier's head should train from its prototypes, on training images alone.

python -m benchmarks.classifiers.head_rate DATA

A fifth of each class is held out, and the head is trained as the recipe does, at each rate.
"""

import sys
from pathlib import Path

import torch

from benchmarks.classifiers import vectors

RATES, BINS, SEED = (0, 1e-4, 3e-4, 1e-3), 15, 10


def main(path: Path) -> None:
    torch.set_num_threads(1)
    held, data = vectors.parted(vectors.read(path), 0.2, SEED)
    head, _ = vectors.fitted_head(data)
    print("rate | balanced | top-1 | calibration error")
    for rate in RATES:
        vectors.train(head, data, SEED, rate)
        confidence, said = head((held.values,)).detach().softmax(1).max(1)
        right = (said == torch.from_numpy(held.labels)).float()
        error = (confidence * BINS).long().bincount(confidence - right).abs().sum() / len(right)
        balanced = vectors.balanced_accuracy(said.numpy(), held.labels)
        print(f"{rate} | {balanced:.1f} | {100 * right.mean():.1f} | {100 * error:.1f}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
