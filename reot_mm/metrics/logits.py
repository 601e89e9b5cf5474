"""A classifier's logits on a scored set, kept for what can be worked out without the model."""

import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric

from reot_mm.errors import BadValue
from reot_mm.files import written_whole

FORMAT = 1
MOST_LOGITS = 50_000_000  # samples times classes: 200 MB, as for ImageNet's validation set
SMALLEST_SCORE = np.finfo(np.float32).tiny  # a softmax can underflow to 0


def as_logits(scores: np.ndarray) -> np.ndarray | None:
    """None unless they are a softmax's."""
    if not (scores.min() >= 0 and abs(scores.sum() - 1) <= 0.02):  # bfloat16 sums are this loose
        return None
    return np.log(scores.clip(min=SMALLEST_SCORE))


@dataclass(frozen=True)
class Logits:
    logits: np.ndarray  # [N, K]
    labels: np.ndarray  # [N]
    paths: np.ndarray  # [N]; "" for an image that is no file
    counts: np.ndarray  # [K], as training drew them; [0] where that is unknown

    def save(self, path: Path) -> None:
        with written_whole(path) as partial, partial.open("wb") as file:
            np.savez(file, format=FORMAT, **asdict(self))

    @classmethod
    def read(cls, path: Path) -> "Logits | None":
        try:
            with np.load(path) as stored:
                arrays = dict(stored)
        except FileNotFoundError:
            return None
        except (zipfile.BadZipFile, EOFError, ValueError):
            raise BadValue(f"{path} is damaged. Delete it and the run's result.json.") from None
        if (found := arrays.pop("format")) != FORMAT:
            raise BadValue(
                f"{path} has format {found}, and this release reads {FORMAT}. Upgrade reot-mm."
            )
        return cls(**arrays)

    def accuracies(self, offsets: Any = 0) -> tuple[float, float]:
        """Top-1 and balanced accuracy in percent, with ``[K]`` offsets on the logits."""
        right, sizes = (self.logits + offsets).argmax(1) == self.labels, np.bincount(self.labels)
        recalls = np.bincount(self.labels, right)[sizes > 0] / sizes[sizes > 0]
        return 100 * right.mean(), 100 * recalls.mean()


class LogitRecorder(BaseMetric):
    """Measures nothing. It is a metric so that the ranks' samples are gathered."""

    default_prefix = "logits"
    recorded: list[np.ndarray] | None = None  # logits, labels and paths

    def __init__(self, samples: int) -> None:
        super().__init__()
        self.samples = samples

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        self.results += map(self._row, data_samples)

    def _row(self, sample: dict) -> tuple[np.ndarray, int, str] | None:
        scores, label = sample.get("pred_score"), sample.get("gt_label", ())
        if scores is None or len(label) != 1 or len(scores) * self.samples > MOST_LOGITS:
            return None
        logits = as_logits(scores.float().cpu().numpy())
        return None if logits is None else (logits, int(label), str(sample.get("img_path", "")))

    def compute_metrics(self, results: list) -> dict[str, float]:
        self.recorded = list(map(np.array, zip(*results, strict=True))) if all(results) else None
        return {}
