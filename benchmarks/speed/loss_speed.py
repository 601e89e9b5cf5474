"""The loss beside mmdet's, forward and backward. Run: python -m benchmarks.speed.loss_speed"""

from collections.abc import Callable

import torch
from mmdet.models import CrossEntropyLoss, SeesawLoss

from benchmarks.speed.timing import median_seconds
from reot_mm import REOTLoss
from reot_mm.environment import describe_machine

ROIS, CLASSES = 2048, 1203


def step(loss: torch.nn.Module, width: int, labels: torch.Tensor) -> Callable[[], object]:
    logits, weights = torch.randn(ROIS, width, requires_grad=True), torch.ones(ROIS)
    return lambda: torch.autograd.grad(loss(logits, labels, weights, avg_factor=ROIS), logits)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    counts = 50_000 / torch.arange(1, CLASSES + 1) ** 1.5
    labels = torch.full((ROIS,), CLASSES)
    labels[: ROIS // 4] = torch.multinomial(counts, ROIS // 4, replacement=True)
    reot = REOTLoss(counts)
    seesaw = SeesawLoss(num_classes=CLASSES, return_dict=False)
    steps = {
        "RE-OT": step(reot, reot.get_cls_channels(CLASSES), labels),
        "cross-entropy": step(CrossEntropyLoss(), CLASSES + 1, labels),
        "Seesaw": step(seesaw, seesaw.get_cls_channels(CLASSES), labels),
    }
    seconds = median_seconds(steps, rounds=100)
    print(describe_machine())
    for name, time in seconds.items():
        print(f"{name:14} {1e3 * time:6.2f} ms  {time / seconds['RE-OT']:5.2f} x RE-OT's time")


if __name__ == "__main__":
    main()
