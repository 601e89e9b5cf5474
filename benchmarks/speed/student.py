"""What is lost when a small network is taught to answer as the recogniser does.

python -m benchmarks.speed.student detector NAMED_RUN [--steps 1200] [--attempts ...]
python -m benchmarks.speed.student classifier DATA/train DATA/test

The student learns the teacher's logits on the training pictures, which it sees cropped and
mirrored. Rare classes are drawn more often, and the logits hold the teacher's prior. With
`features`, it also learns the teacher's whitened vectors. An attempt is NETWORK:PIXELS[:features].
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms import RandomResizedCrop

from benchmarks.classifiers import vectors
from benchmarks.tables import keep
from reot_mm.core.discriminant import photo_weights
from reot_mm.data.crops import square_crops
from reot_mm.data.samples import as_rgb, labels_and_groups, samples_of_dataset
from reot_mm.features.depthwise import speed_up_depthwise
from reot_mm.features.fast import precision_on
from reot_mm.runtime.launch import build_dataset
from reot_mm.tasks.rcnn.naming.fitting import embedder_of
from reot_mm.workflows.runners import build_runner, run_config

BATCH, RATE, TEMPERATURE = 32, 5e-4, 2.0
Student = Callable[[Tensor], Tensor]  # from [N, 3, S, S] bytes to [N, K] logits


class Lesson(NamedTuple):
    logits: Tensor
    features: Tensor
    labels: np.ndarray
    groups: np.ndarray


def taught(attempt: str, pictures: Tensor, lesson: Lesson, steps: int) -> tuple[Student, float]:
    """The student, and its megabytes in float32."""
    torch.manual_seed(0)
    (name, side, *more), classes = attempt.split(":"), lesson.logits.shape[1]
    extra = lesson.features.shape[1] * bool(more)
    network: Any = timm.create_model(name, True, num_classes=classes + extra)
    mean, std = (
        255 * torch.tensor(network.pretrained_cfg[x])[:, None, None] for x in ("mean", "std")
    )
    speed_up_depthwise(network)
    weights = photo_weights(lesson.labels, lesson.groups)
    chances = torch.tensor(weights / np.bincount(lesson.labels, weights)[lesson.labels] ** 0.75)
    optimizer = torch.optim.AdamW(network.parameters(), RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, steps, pct_start=0.1)
    crop = RandomResizedCrop(int(side), (0.6, 1), antialias=True)
    halved = precision_on(pictures.device) == torch.bfloat16

    def outputs(batch: Tensor) -> Tensor:
        return network(((batch - mean) / std).contiguous(memory_format=torch.channels_last)).float()

    for _ in range(steps):
        rows = torch.multinomial(chances, BATCH, replacement=True)
        batch = torch.stack([crop(each.float()) for each in pictures[rows]])
        batch[::2] = batch[::2].flip(3)
        with torch.autocast("cpu", enabled=halved):
            logits, features = outputs(batch).split([classes, extra], dim=1)
        wanted = (lesson.logits[rows] / TEMPERATURE).softmax(1)
        loss = TEMPERATURE**2 * F.cross_entropy(logits / TEMPERATURE, wanted)
        if extra:
            loss = loss - 10 * F.cosine_similarity(features, lesson.features[rows]).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    network.eval()

    @torch.no_grad()
    def student(batch: Tensor) -> Tensor:
        return outputs(F.interpolate(batch.float(), int(side), mode="bilinear"))[:, :classes]

    size = sum(map(torch.numel, network.parameters())) - extra * network.head_hidden_size
    return student, 4 * size / 1e6


def milliseconds(read: Callable[[], object], pictures: int) -> float:
    read()
    started = time.process_time()
    read()
    return 1000 * (time.process_time() - started) / pictures


def of_detector(run: Path, attempts: Sequence[str], steps: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        cfg = run_config(run / "config.py", None, {"log_level": "ERROR"}, scratch, "none")
        cfg.load_from = str(run / "named.pth")
        runner = build_runner(cfg)
        runner.load_or_resume()
        namer: Any = runner.model.namer
        samples = samples_of_dataset(build_dataset(cfg, cfg.train_dataloader.dataset))
        read = embedder_of(namer, cfg).embed(samples)
        lesson = Lesson(namer.opinion(read)[0], namer.whitened(read), *labels_and_groups(samples))
        photo, boxes = samples[0].photo.rgb(), torch.tensor([samples[0].box] * 8)

        def row(size: float) -> dict[str, list[float]]:
            took = milliseconds(lambda: namer.describe(photo, boxes), len(boxes))
            scores = runner.test()
            aps = {x: [100 * scores[f"coco/bbox_{x}"]] for x in ("AP", "APr")}
            return aps | {"ms an object": [took], "MB": [size]}

        rows = {"the namer": row(4 * sum(map(torch.numel, namer.parameters())) / 1e6)}
        for attempt in attempts:

            def cut(rgb: np.ndarray, boxes: Any, side: int = int(attempt.split(":")[1])) -> Tensor:
                return torch.from_numpy(square_crops(rgb, np.array(boxes), side)[:, :3]).byte()

            pictures = torch.cat([cut(each.photo.rgb(), [each.box]) for each in samples])
            student, size = taught(attempt, pictures, lesson, steps)
            namer.describe = lambda bgr, boxes, own=student: own(cut(as_rgb(bgr), boxes))
            namer.opinion = lambda logits: (logits, torch.zeros(len(logits)))
            rows[attempt] = row(size)
            print(rows, flush=True)
    return rows


def of_classifier(train: Path, test: Path, attempts: Sequence[str], steps: int) -> dict[str, Any]:
    data, scored = vectors.read(train), vectors.read(test)
    head: Any = vectors.fitted_head(data)[0]
    vectors.train(head, data, seed=0)
    with torch.no_grad():
        logits, said = (head((each.values,)) for each in (data, scored))
    lesson = Lesson(logits, head.prototypes.whitened(data.values), data.labels, data.groups)
    pictures, unseen = (
        torch.stack(
            [torch.tensor(x.photo.rgb().astype("B")).permute(2, 0, 1) for x in each.samples]
        )
        for each in (data, scored)
    )

    def row(logits: Tensor) -> dict[str, list[float]]:
        right = vectors.balanced_accuracy(logits.argmax(1).numpy(), scored.labels)
        return {"balanced accuracy": [right]}

    rows = {"the default classifier": row(said)}
    for attempt in attempts:
        student, size = taught(attempt, pictures, lesson, steps)
        rows[attempt] = row(torch.cat(list(map(student, unseen.split(BATCH))))) | {"MB": [size]}
        print(rows, flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["detector", "classifier"])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--attempts", nargs="+", default=["convnext_atto:128:features"])
    parser.add_argument("--steps", type=int, default=1200)
    given = parser.parse_args()
    torch.set_num_threads(1)
    measured: Any = of_detector if given.kind == "detector" else of_classifier
    rows = measured(*given.paths, given.attempts, given.steps)
    keep(f"student_{given.kind}", "reads the pictures", rows, steps=given.steps)


if __name__ == "__main__":
    main()
