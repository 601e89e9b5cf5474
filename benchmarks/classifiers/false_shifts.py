"""How often the class-mix estimate finds a shift where there is none, and where there is one.

python -m benchmarks.classifiers.false_shifts

The logits are synthetic: 3,000 of ten Gaussian classes at an imbalance of 100, each with an error
in its bias. A shift makes the mix uniform.
"""

import torch
from torch import Tensor

from reot_mm.core import class_shares, correct_for_class_mix

SHARES = class_shares((5000 * torch.logspace(0, -2, 10)).tolist()).float()


def fires(seed: int, labels: int, mix: Tensor) -> bool:
    torch.manual_seed(seed)
    errors = 0.6 * torch.randn(10)

    def drawn(own: Tensor, count: int) -> tuple[Tensor, Tensor]:
        classes = torch.multinomial(own, count, replacement=True)
        points = 2 * torch.eye(10)[classes] + torch.randn(count, 10)
        return 2 * points + SHARES.log() + errors, classes

    logits, labelled = drawn(mix, 3000)[0], drawn(SHARES, labels) if labels else None
    return correct_for_class_mix(logits, SHARES, train_shares=SHARES, labelled=labelled).shifted


if __name__ == "__main__":
    torch.set_num_threads(1)
    for labels in (0, 60, 300):
        false = sum(fires(seed, labels, SHARES) for seed in range(1000, 1400))
        true = sum(fires(seed, labels, torch.ones(10)) for seed in range(1000, 1050))
        print(f"{labels} labels: {false} of 400 without a shift, {true} of 50 with one", flush=True)
