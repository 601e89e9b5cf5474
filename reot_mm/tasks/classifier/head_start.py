"""Starts a cosine head from what the pretrained backbone already knows."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine import dist
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import DATASETS
from mmengine.runner import Runner
from torch import Tensor

from reot_mm.checks import check_integer, check_positive
from reot_mm.core.unlabelled import Pool
from reot_mm.data.counts import count_classes
from reot_mm.data.image_loading import guard_loading
from reot_mm.data.samples import Photo, Sample, samples_of_images
from reot_mm.data.wrappers import source_datasets
from reot_mm.errors import BadValue
from reot_mm.features.cache import DEFAULT_FOLDER
from reot_mm.features.cache_hook import cache_folder
from reot_mm.features.cached_backbone import CachedBackbone, FeatureSet
from reot_mm.runtime.checkpoints import unwrapped
from reot_mm.runtime.record import ModelRecord
from reot_mm.runtime.recovery import random_state_kept
from reot_mm.tasks.image_predictor import scored_dataset
from reot_mm.tasks.pool import NEEDS_PROTOTYPES, usable_pool

from .heads import CosineClsHead

if TYPE_CHECKING:
    from reot_mm.features.embedding import Embedder


class HeadStartHook(Hook):
    """Before the first step, sets each class's weight to the mean feature of its training images.

    A run that resumes, or starts from ``load_from``, keeps its head. Only the classes that
    ``reot init --weights`` has added start so. A head with ``prototypes`` gets those fitted, and
    starts from them in every run that does not resume.

    Args:
        epochs: Then train the head alone for so long, on those features and with its own loss.
        lr: AdamW's learning rate for that, which falls along a cosine.
        batch_size: For that.
        folder: The feature cache.
        unlabelled: A folder of further images, which the prototypes learn from if that helps.
    """

    priority = "VERY_LOW"  # after FeatureCacheHook, whose features it takes

    def __init__(
        self,
        epochs: int = 0,
        lr: float = 1e-3,
        batch_size: int = 128,
        folder: str = DEFAULT_FOLDER,
        unlabelled: str | None = None,
    ) -> None:
        self.epochs, self.lr = check_integer("epochs", epochs, 0), check_positive("lr", lr)
        self.batch_size, self.folder = check_integer("batch_size", batch_size, 1), Path(folder)
        self.unlabelled = unlabelled
        self._untaught: list[int] = []

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._untaught = list(ModelRecord.of(checkpoint).untaught or ())

    def before_train(self, runner: Runner) -> None:
        model = unwrapped(runner.model)
        if not isinstance(model.head, CosineClsHead) or model.with_neck:
            raise BadValue(
                "HeadStartHook needs a CosineClsHead and no neck. Use those, or set "
                "default_hooks.head_start=None."
            )
        if self.unlabelled and not model.head.prototypes:
            raise BadValue(NEEDS_PROTOTYPES)
        keeps_head = runner.cfg.get("load_from") and not (self._untaught or model.head.prototypes)
        if runner.iter or keeps_head:
            return
        features = self._features(runner)
        if model.head.prototypes:
            self._start_from_prototypes(runner, model, features)
        else:
            _set_class_means(model.head, features, self._untaught)
        if self.epochs:
            drawn = count_classes(runner.train_dataloader, model.head.num_classes).drawn
            self._fit(model.head, features, _epochs(features, drawn, runner.seed))
        for weight in model.head.state_dict().values():
            dist.broadcast(weight)

    @torch.no_grad()
    def _start_from_prototypes(self, runner: Runner, model: Any, features: FeatureSet) -> None:
        from reot_mm.features.embedding import Embedder
        from reot_mm.features.recogniser import fit_recogniser

        head, embedder = model.head, Embedder(model.backbone, cache_folder(runner.cfg))
        infos = list(map(features.get_data_info, range(len(features))))
        samples = samples_of_images(features.dataset, infos)
        # Once each, however often a wrapper repeats it.
        rows = list({each.photo.path: row for row, each in enumerate(samples)}.values())
        samples, classes = [samples[row] for row in rows], features.metainfo.get("classes") or ()
        with random_state_kept():
            fit_recogniser(
                head.prototypes,
                embedder,
                samples,
                classes,
                head.names,
                vectors=features.vectors[rows].cpu(),
                pool=_pool(runner.cfg, embedder, samples[0].photo.load),
            )
        head.log_gain.zero_()
        present = head.prototypes.directions.any(1)
        head.fc.weight[present] = F.normalize(head.prototypes.directions[present])

    def _features(self, runner: Runner) -> FeatureSet:
        """Of the training images, as the test pipeline prepares them."""
        if isinstance(dataset := runner.train_dataloader.dataset, FeatureSet):
            return dataset
        settings = copy.deepcopy(runner.cfg.train_dataloader.dataset)
        for source in source_datasets(settings):
            source["pipeline"] = scored_dataset(runner.cfg)["pipeline"]
        guard_loading(dataset := DATASETS.build(settings))
        model = unwrapped(runner.model).eval()
        backbone = CachedBackbone(runner, self.folder)
        features = backbone.in_memory(dataset, settings)
        backbone.detach()
        model.train()
        if features is None:
            raise BadValue(
                "HeadStartHook needs local images with one label each, a test pipeline without "
                "random steps, and a backbone that pools. Or set default_hooks.head_start=None."
            )
        return features

    def _fit(self, head: CosineClsHead, features: FeatureSet, epochs: Iterator[Tensor]) -> None:
        optimizer = torch.optim.AdamW(head.parameters(), self.lr, weight_decay=0)
        steps = self.epochs * math.ceil(len(features) / self.batch_size)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        for epoch in itertools.islice(epochs, self.epochs):
            for rows in epoch.split(self.batch_size):
                batch = features.batch(rows.tolist())
                head.loss((batch["inputs"],), batch["data_samples"])["loss"].backward()
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()


def _pool(cfg: Config, embedder: "Embedder", load: Callable) -> Pool | None:
    from reot_mm.features.recogniser import embedded_by_all

    if not (paths := usable_pool(cfg)):
        return None
    if scored_dataset(cfg)["pipeline"][1:] != embedder.encoder.own_steps:
        raise BadValue("Unlabelled images need the pipeline that `reot init` has written. Use it.")
    samples = [Sample(Photo(path, load), None) for path in paths]
    return Pool(embedded_by_all(embedder, samples), np.arange(len(paths)))


def _epochs(features: FeatureSet, drawn: Sequence[float], seed: int) -> Iterator[Tensor]:
    """Each epoch's rows, with the class mix that training draws and that the loss expects."""
    labels = torch.cat([sample.gt_label for sample in features.samples]).cpu()
    chances = torch.tensor(drawn).double()[labels] / labels.bincount()[labels]
    generator = torch.Generator().manual_seed(seed)
    while True:
        if chances.allclose(chances[0]):
            yield torch.randperm(len(labels), generator=generator)
        else:
            yield chances.multinomial(len(labels), replacement=True, generator=generator)


@torch.no_grad()
def _set_class_means(head: CosineClsHead, features: FeatureSet, only: Sequence[int]) -> None:
    """Of every class, unless ``only`` names some."""
    labels = torch.cat([sample.gt_label for sample in features.samples])
    if head.centre is not None and not only:
        head.centre.copy_(features.vectors.mean(0))
    sums = torch.zeros_like(head.fc.weight).index_add_(0, labels, head.directions(features.vectors))
    rows = [label for label in labels.unique().tolist() if not only or label in only]
    head.fc.weight[rows] = F.normalize(sums[rows], dim=-1)
