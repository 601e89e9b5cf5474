"""Fits a namer to the true objects of a training set."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from mmengine import dist
from mmengine.config import Config
from torch import Tensor

from reot_mm.checks import tell, warn
from reot_mm.core.unlabelled import Pool
from reot_mm.data.samples import samples_of_dataset
from reot_mm.errors import FileFault
from reot_mm.features.cache_hook import cache_folder
from reot_mm.features.embedding import Embedder
from reot_mm.features.recogniser import fit_recogniser
from reot_mm.patches import variant
from reot_mm.tasks import family_of
from reot_mm.tasks.pool import usable_pool
from reot_mm.tasks.predictor import PredictOptions, Reporter

from .namer import Namer

LIKELY = 0.5  # that something in an unlabelled photo is an object


class _Skipping(Reporter):
    def skipped(self, error: Exception) -> None:
        warn(f"An unlabelled image is left out: {error}")


def embedder_of(namer: Namer, cfg: Config) -> Embedder:
    return Embedder(namer.reader, cache_folder(cfg))


def fit_to_objects(
    namer: Namer,
    dataset: Any,
    cfg: Config,
    untaught: Sequence[int] | None = None,
    pool: Pool | None = None,
) -> None:
    """Every rank must call it. ``untaught`` are the labels that the detector was not trained on;
    by default, those without an object here.
    """
    samples, classes = samples_of_dataset(dataset), dataset.metainfo.get("classes") or ()
    embedder = embedder_of(namer, cfg)
    by_name = fit_recogniser(
        namer, embedder, samples, classes, namer.names, namer.crops_a_class, pool=pool
    )
    namer.untaught = None
    if untaught is None:
        untaught = (namer.counts == 0).nonzero()[:, 0].tolist()
    if 0 < len(new := sorted({*untaught, *by_name})) < len(namer.counts):
        namer.untaught = namer.counts.new_zeros(len(namer.counts)).bool()
        namer.untaught[new] = True


def learn_from_pool(
    model: Any, dataset: Any, cfg: Config, untaught: Sequence[int] | None = None
) -> None:
    """Fits a fitted namer again, with the objects that its detector finds in unlabelled photos."""
    if not (paths := usable_pool(cfg)):
        return
    # A model of its own, since one that trains would fill the disk with these photos' features.
    finder: Any = (family := family_of(cfg)).predictor
    finder = finder(family, cfg, {"state_dict": model.state_dict()})
    embedder, vectors, photos = embedder_of(finder.model.namer, cfg), list[Tensor](), list[int]()

    def describe(rgb: np.ndarray, boxes: Tensor) -> Tensor:
        vectors.append((own := embedder.describe(rgb, boxes)).half().cpu())
        return own

    finder.model = variant(finder.model, namer=variant(finder.model.namer, stored=describe))
    own = {paths[x]: x for x in range(dist.get_rank(), len(paths), dist.get_world_size())}
    options, counted = PredictOptions(threshold=LIKELY, batch_size=1), 0
    with suppress(FileFault):  # none could be read, and each has been named
        for found in finder.predictions(list(own), options, _Skipping()):
            photos += [own[found.path]] * sum(map(len, vectors[counted:]))
            counted = len(vectors)
    embedder.save()
    ranks = dist.all_gather_object((vectors, photos))
    if not (vectors := [each for own, _ in ranks for each in own]):
        tell("The detector finds no object in the unlabelled images, so they are not used.")
        return
    pool = Pool(torch.cat(vectors), np.array([each for _, own in ranks for each in own]))
    fit_to_objects(model.namer, dataset, cfg, untaught, pool)
