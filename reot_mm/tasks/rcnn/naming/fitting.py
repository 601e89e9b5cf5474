"""Fits a namer to the true objects of a training set."""

from collections.abc import Sequence
from typing import Any

from mmengine.config import Config

from reot_mm.data.samples import samples_of_dataset
from reot_mm.features.cache_hook import cache_folder
from reot_mm.features.embedding import Embedder
from reot_mm.features.recogniser import fit_recogniser

from .namer import Namer


def embedder_of(namer: Namer, cfg: Config) -> Embedder:
    return Embedder(namer.reader, cache_folder(cfg, "FitNamerHook"))


def fit_to_objects(
    namer: Namer, dataset: Any, cfg: Config, untaught: Sequence[int] | None = None
) -> None:
    """Every rank must call it. ``untaught`` are the labels that the detector was not trained on;
    by default, those without an object here.
    """
    samples, classes = samples_of_dataset(dataset), dataset.metainfo.get("classes") or ()
    embedder = embedder_of(namer, cfg)
    by_name = fit_recogniser(namer, embedder, samples, classes, namer.names, namer.crops_a_class)
    namer.untaught = None
    if untaught is None:
        untaught = (namer.counts == 0).nonzero()[:, 0].tolist()
    if 0 < len(new := sorted({*untaught, *by_name})) < len(namer.counts):
        namer.untaught = namer.counts.new_zeros(len(namer.counts)).bool()
        namer.untaught[new] = True
