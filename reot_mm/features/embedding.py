"""Gives samples and phrases their vectors. Each network reads each of them once, for every command.

``FOLDER/NETWORK/*.npz`` hold rows of vectors, with their samples' ids. NETWORK is a digest of the
weights and of how they are used, so nothing has to be invalidated.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reot_mm.checks import logged, tell
from reot_mm.core.losses import without_autocast
from reot_mm.data.samples import Corners, Sample, sample_id

from .cache import weights_digest
from .encoder import PICTURES_AT_ONCE, Encoder
from .fast import rounding_of
from .language import WEIGHTS, model_file, read_phrases
from .store import Rows

FORMAT = 1
Progress = Callable[[Iterable, int], Iterable]  # wraps so many steps, to show them


class Embedder:
    """An encoder behind the store. Its vectors are float16, whoever has computed them."""

    def __init__(self, encoder: Encoder, folder: Path) -> None:
        self.encoder, self.folder = encoder, folder
        self._stores = []
        for network in encoder.networks:
            use = type(encoder).__name__, encoder.side_of(network), network.model_name
            settings = f"vectors {FORMAT} {use} {getattr(network, 'mean_patch', False)}"
            settings += rounding_of(network)
            self._stores.append(Rows(folder / weights_digest(settings, network.state_dict())))

    def embed(self, samples: Sequence[Sample], progress: Progress | None = None) -> Tensor:
        """``[N, D]``. Samples of one photo should follow each other, so that it is decoded once."""
        try:
            return self.embed_some(samples, progress)
        finally:
            self.save()

    def embed_some(self, samples: Sequence[Sample], progress: Progress | None = None) -> Tensor:
        """The same, for one batch of many. Call ``save`` after the last."""
        ids = [each.id for each in samples]
        missing = {
            key: sample
            for key, sample in zip(ids, samples, strict=True)
            if any(key not in store.rows for store in self._stores)
        }
        waiting = _with_pixels(missing)
        steps = range(0, len(missing), PICTURES_AT_ONCE)
        for _ in progress(steps, len(steps)) if progress else logged(steps, len(steps), tell):
            self._read(list(itertools.islice(waiting, PICTURES_AT_ONCE)))
        return self._joined(ids, torch.tensor([each.box for each in samples]))

    def describe(self, rgb: np.ndarray, boxes: Tensor) -> Tensor:
        """As the encoder's own. Call ``save`` after the last."""
        digest = hashlib.sha256(repr(rgb.shape).encode() + rgb.tobytes()).hexdigest()
        wanted = [(sample_id(digest, box), rgb, box) for box in map(tuple, boxes.tolist())]
        for start in range(0, len(wanted), PICTURES_AT_ONCE):
            self._read(wanted[start : start + PICTURES_AT_ONCE])
        return self._joined([key for key, *_ in wanted], boxes).to(boxes)

    def texts(self, phrases: Sequence[Sequence[str]]) -> Tensor:
        """``[K, D]``, of length 1: for each class, the mean of its phrases."""
        source = self.encoder.networks[-1].source
        weights = model_file(source, WEIGHTS)
        known_by = f"texts {FORMAT} {self._stores[-1].folder.name} {weights.stat().st_size}"
        store = Rows(self.folder / hashlib.sha256(known_by.encode()).hexdigest()[:16])
        ids = {x: hashlib.sha256(x.encode()).digest() for own in phrases for x in own}
        if missing := [phrase for phrase, key in ids.items() if key not in store.rows]:
            store.add([ids[each] for each in missing], read_phrases(source, missing))
            store.save()
        means = [store.of([ids[each] for each in own]).float().mean(0) for own in phrases]
        return F.normalize(torch.stack(means))

    def save(self) -> None:
        for store in self._stores:
            store.save()

    @torch.no_grad()
    def _read(self, pictures: list[tuple[bytes, np.ndarray, Corners]]) -> None:
        encoder, device = self.encoder, next(self.encoder.parameters()).device
        for network, store in zip(encoder.networks, self._stores, strict=True):
            if new := [each for each in pictures if each[0] not in store.rows]:
                cut = [encoder.cut(network, rgb, np.array([box], "f")) for _, rgb, box in new]
                with without_autocast(device):
                    vectors = encoder.read(network, torch.cat(cut).to(device))
                store.add([key for key, *_ in new], vectors)

    def _joined(self, ids: Sequence[bytes], boxes: Tensor) -> Tensor:
        return self.encoder.joined([store.of(ids) for store in self._stores], boxes)


def _with_pixels(samples: dict[bytes, Sample]) -> Iterator[tuple[bytes, np.ndarray, Corners]]:
    for photo, own in itertools.groupby(samples.items(), lambda each: each[1].photo):
        rgb = photo.rgb()
        yield from ((key, rgb, sample.box) for key, sample in own)
