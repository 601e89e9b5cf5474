"""Classifies new images."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from torch import Tensor

from reot_mm.core.prototypes import strangeness
from reot_mm.data.samples import Photo, Sample
from reot_mm.errors import BadValue
from reot_mm.features.cache_hook import cache_folder
from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks.image_inputs import ImageFile
from reot_mm.tasks.image_predictor import (
    ClassScores,
    ImagePredictor,
    Prepared,
    scored_dataset,
)
from reot_mm.tasks.image_recipes import loading_step, loads_files
from reot_mm.tasks.predictor import Prediction, PredictOptions, Reporter


class ClassifierPredictor(ImagePredictor):
    takes = ("show_dir", "image_column", "every")

    def prepared_config(self, cfg: Config) -> Config:
        cfg.model.data_preprocessor = (
            cfg.model.get("data_preprocessor") or cfg.get("data_preprocessor") or {}
        )
        return cfg

    @cached_property
    def steps(self) -> list[Any]:  # type: ignore[override]
        dataset = scored_dataset(self.cfg)
        if loads_files(steps := list(dataset.get("pipeline", []))):
            return steps
        if "CIFAR" not in type_name(dataset) and not dataset.get("in_memory"):
            raise BadValue(
                f"The test pipeline of {type_name(dataset)} reads no files, so the channel order "
                "that the model expects is unknown. Use a config with LoadImageFromFile."
            )
        return [loading_step(dataset), *steps]

    @cached_property
    def wants_rgb(self) -> bool:  # type: ignore[override]
        dataset = scored_dataset(self.cfg)
        return "CIFAR" in type_name(dataset) and not loads_files(dataset.get("pipeline", []))

    @property
    def class_count(self) -> int:
        return self.model.head.num_classes

    def postprocess(self, prepared: Prepared, output: Any) -> Prediction:
        if not output.pred_score.isfinite().all():
            raise BadValue("The model predicts NaN. It has diverged: lower the learning rate.")
        scores = output.pred_score.float().cpu().numpy()
        return self.ranked(scores, unknown=output.get("unknown"), **prepared.origin)

    def class_scores(
        self, files: Sequence[ImageFile], options: PredictOptions, reporter: Reporter
    ) -> Iterator[ClassScores]:
        for prepared, sample in self.outputs(files, options, reporter):
            unknown = strangeness(torch.tensor(sample.get("familiarity", 0.0)))
            yield ClassScores(
                str(prepared.path), np.append(sample.pred_score.float().cpu(), unknown)
            )

    @contextmanager
    def storing_vectors(self) -> Iterator[ImagePredictor]:
        if self.steps[1:] != getattr(self.model.backbone, "own_steps", None):
            yield self
            return
        from reot_mm.features.embedding import Embedder

        embedder, head = Embedder(self.model.backbone, cache_folder(self.cfg)), self.model.head

        def forward(batch: list[Prepared], model: Any = None) -> list[Any]:
            samples = [Sample(Photo(str(each.path), self.load), None) for each in batch]
            return head.predict((embedder.embed_some(samples).to(head.fc.weight),))

        (twin := copy.copy(self)).forward = forward  # type: ignore[method-assign]
        try:
            yield twin
        finally:
            embedder.save()

    @torch.no_grad()
    def logits(self, batch: Any) -> Tensor:
        """``[N, K]``, of a collated batch."""
        logits = self.model(self.model.data_preprocessor(batch, False)["inputs"], mode="tensor")
        adjusted = getattr(self.model.head, "adjusted", None)  # it acts only as the head predicts
        return (adjusted(logits.float()) if adjusted else logits.float()).cpu()

    def logits_of(self, files: Sequence[ImageFile], reporter: Reporter) -> Tensor:
        def forward(batch: list[Prepared]) -> list[Tensor]:
            return self.by_shape(batch, self.logits)

        return torch.stack([x for _, x in self.outputs(files, PredictOptions(), reporter, forward)])
