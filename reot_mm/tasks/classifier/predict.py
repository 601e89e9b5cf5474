"""Classifies new images."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmpretrain.visualization import UniversalVisualizer

from reot_mm.data.spreadsheet import write_csv
from reot_mm.tasks.image_model import ImageModel, as_drawn, common_folder, picture_path

BATCH_SIZE = 32
SHOWN_SIDE = 224  # at least, so that the text fits


def class_scores(model: ImageModel, paths: list[str]) -> Iterator[tuple[str, Any]]:
    for path, sample in model.predictions(paths, BATCH_SIZE):
        yield path, sample.pred_score.float().cpu().numpy()


def write_labels(model: ImageModel, paths: list[str], out: Path, show_dir: Path | None) -> None:
    names, root = model.class_names(model.model.head.num_classes), common_folder(paths)
    visualizer = UniversalVisualizer() if show_dir else None

    def rows() -> Iterator[list[Any]]:
        yield ["path", "label", "score", "second_label", "second_score"]
        for path, sample in model.predictions(paths, BATCH_SIZE):
            if visualizer and show_dir:
                image = model.shown(path)
                side = max(SHOWN_SIDE, min(image.shape[:2]))
                picture = str(picture_path(show_dir, path, root))
                visualizer.visualize_cls(
                    image, sample, as_drawn(names), draw_gt=False, resize=side, out_file=picture
                )
            scores, labels = sample.pred_score.sort(descending=True, stable=True)
            best = zip(labels[:2].tolist(), scores[:2].tolist(), strict=True)
            yield [
                path,
                *(cell for label, score in best for cell in (names[label], round(score, 6))),
            ]

    write_csv(out, rows())
