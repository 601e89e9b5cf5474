"""The contrastive loss, targets and matching. Run: python -m benchmarks.speed.contrastive_speed"""

import argparse
import time

import torch
import torch.nn.functional as F
from PIL import Image, ImageFilter
from pytorch_metric_learning.losses import SupConLoss as PeerSupCon
from torchvision.models import resnet50

from benchmarks.speed.timing import median_seconds
from reot_mm.core import uniform_targets
from reot_mm.core.targets import match_targets, moved_centres
from reot_mm.environment import describe_machine
from reot_mm.tasks.contrastive.losses import KCLLoss, SupConLoss
from reot_mm.tasks.contrastive.pairs import batch_pairs, queue_pairs
from reot_mm.tasks.contrastive.views import TwoViews

DIM, QUEUE, IMAGES_A_RANK = 128, 65536, 32


def losses() -> None:
    features, labels = torch.randn(1024, DIM, requires_grad=True), torch.randint(100, (512,))
    queue = (torch.randn(QUEUE, DIM), torch.randint(100, (QUEUE,)))
    calls = {
        "ours": lambda: SupConLoss()(batch_pairs(features, labels)).backward(),
        "peer": lambda: PeerSupCon(0.1)(features, labels.repeat(2)).backward(),
    }
    seconds = median_seconds(calls, rounds=30)
    print(
        f"SupCon on 1,024 x {DIM}: {1e3 * seconds['ours']:.1f} ms, "
        f"{seconds['peer'] / seconds['ours']:.1f} times as fast as pytorch-metric-learning"
    )
    rows = slice(IMAGES_A_RANK)
    keys = torch.randn(IMAGES_A_RANK, DIM)
    queued = {
        "KCL": lambda: KCLLoss()(queue_pairs(features[rows], keys, labels[rows], *queue)).backward()
    }
    print(f"KCL, {IMAGES_A_RANK} against {QUEUE}: {1e3 * median_seconds(queued, 5)['KCL']:.0f} ms")


def blur() -> None:
    image = Image.fromarray(torch.randint(256, (224, 224, 3), dtype=torch.uint8).numpy())
    ours = TwoViews(224, blur=1).view.transforms[-1]
    calls = {"ours": lambda: ours(image), "PIL": lambda: image.filter(ImageFilter.GaussianBlur(1))}
    seconds = median_seconds(calls, rounds=100)
    print(f"Blur: {1e3 * seconds['ours']:.1f} ms, {seconds['ours'] / seconds['PIL']:.2f} of PIL's")


def step_seconds() -> float:
    """The two encoders alone, for one rank's images: less than a whole step."""
    encoder, images = resnet50(num_classes=DIM), torch.randn(IMAGES_A_RANK, 3, 224, 224)

    def step() -> None:
        with torch.no_grad():
            keys = encoder(images)
        (encoder(images) * keys).sum().backward()

    return median_seconds({"step": step}, rounds=1)["step"]


def targets_and_matching(classes: int, step: float) -> None:
    started = time.perf_counter()
    targets = uniform_targets(classes, DIM)
    seconds = time.perf_counter() - started
    largest = (targets @ targets.T).fill_diagonal_(-1).max()
    print(f"{classes} targets: {seconds:.1f} s, largest cosine {largest:.3f}")
    noise = F.normalize(torch.randn(classes, DIM))
    # Synthetic centres. The solver is slowest when classes huddle, as they may after the warm-up.
    states = {"huddled": noise + noise[0], "spread": noise, "near their targets": targets + noise}
    batch = torch.randn(256, DIM), torch.randint(classes, (256,))
    for name, centres in states.items():

        def match(centres: torch.Tensor = centres) -> None:
            match_targets(moved_centres(F.normalize(centres), *batch), targets)

        seconds = median_seconds({name: match}, rounds=1 if classes > 2000 else 5)[name]
        print(
            f"  matching centres that are {name}: {seconds:.3f} s, {seconds / step:.1%} of a step"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", nargs="+", type=int, default=[1000, 8142])
    class_counts = parser.parse_args().classes
    torch.manual_seed(0)
    torch.set_num_threads(1)
    print(describe_machine())
    losses()
    blur()
    print(f"A ResNet-50 step on {IMAGES_A_RANK} images: {(one_step := step_seconds()):.1f} s")
    for count in class_counts:
        targets_and_matching(count, one_step)
