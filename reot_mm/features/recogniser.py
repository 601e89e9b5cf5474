"""Fits a model's prototypes to a training set, and says what held-out photos have shown."""

from collections.abc import Sequence

import numpy as np
import torch
from mmengine import dist
from torch import Tensor

from reot_mm.checks import some_of, tell, warn
from reot_mm.core.discriminant import label_weights, photo_weights
from reot_mm.core.exemplars import capped
from reot_mm.core.prototype_fit import Fit, fit_prototypes
from reot_mm.core.prototypes import Prototypes
from reot_mm.core.unknown import KEPT
from reot_mm.core.unlabelled import Pool
from reot_mm.data.annotation_file import AnnotationFile
from reot_mm.data.samples import Sample, labels_and_groups
from reot_mm.data.text import class_name
from reot_mm.errors import BadValue

from .embedding import Embedder
from .language import plain_phrase
from .names import Names

UNKNOWN_WORKS_FROM = 0.8  # AUROC


def class_phrases(classes: Sequence[str], names: Names) -> list[list[str]]:
    given = {class_name(name): own for name, own in (names.phrases or {}).items()}
    _labels_of(list(given), classes, "phrases")
    if names.synonyms:
        listed = AnnotationFile(names.synonyms, keep_masks=False).categories
        given = {x["name"]: x["synonyms"] for x in listed if x.get("synonyms")} | given
    phrases = (given.get(name, name) for name in classes)
    return [
        [
            plain_phrase(f"a photo of {x}, {names.about}")
            for x in ([own] if isinstance(own, str) else own)
        ]
        for own in phrases
    ]


def _labels_of(named: Sequence[str], classes: Sequence[str], setting: str) -> list[int]:
    if strangers := [name for name in map(class_name, named) if name not in classes]:
        raise BadValue(
            f"`{setting}` has {some_of(strangers)}, which is no class. Check the spelling."
        )
    return [classes.index(class_name(name)) for name in named]


def fit_recogniser(
    prototypes: Prototypes,
    embedder: Embedder,
    samples: list[Sample],
    classes: Sequence[str],
    names: Names,
    most: int | None = None,
    vectors: Tensor | None = None,
    pool: Pool | None = None,
) -> list[int]:
    """Every rank must call it, and reads a share of the samples.

    Args:
        most: The most samples of a class that are read.
        vectors: Of all the samples, if they have been read already.
        pool: Unlabelled samples.

    Returns:
        The classes that it knows by their names alone.
    """
    count, (labels, groups) = len(prototypes.counts), labels_and_groups(samples)
    if not len(labels) or labels.max() >= count:
        raise BadValue(f"The model needs training samples of its {count} classes. Check the data.")
    classes = list(map(class_name, classes if len(classes) == count else range(count)))
    counts = np.bincount(labels, photo_weights(labels, groups), count)
    added = [x for x in _labels_of(names.added, classes, "added") if not counts[x]]
    reads_names = bool(embedder.encoder.encoder) and names.evidence != "examples"
    if not reads_names and (added or names.evidence == "names"):
        raise BadValue("Only an `encoder` that reads names can know a class by its name. Give one.")
    phrases = class_phrases(classes, names) if reads_names else None  # checked before the long wait
    rows = capped(labels, groups, most or len(labels))
    vectors = embedded_by_all(embedder, [samples[x] for x in rows]) if vectors is None else vectors
    if dist.is_main_process():
        weights = label_weights(labels[rows], groups[rows], count)
        texts = embedder.texts(phrases) if phrases else None
        examples = names.evidence != "names"
        fit = fit_prototypes(
            prototypes, vectors, weights, groups[rows], texts, added, examples, pool
        )
        prototypes.counts.copy_(torch.from_numpy(counts))
        unit = "objects" if samples[0].box else "images"
        for line in (
            f"Fitted the classes to {len(rows):,} {unit}.",
            *findings(fit, embedder),
            *_of_pool(fit, unit),
        ):
            tell(line)
        if added and not fit.uses_names:
            warn(
                f"The other classes' names tell nothing, so nothing shows how far to trust those "
                f"of {some_of([classes[x] for x in added])}. Check them on some photos."
            )
    for values in (*prototypes.parameters(recurse=False), *prototypes.buffers(recurse=False)):
        dist.broadcast(values.data)
    return added


def embedded_by_all(embedder: Embedder, samples: Sequence[Sample]) -> Tensor:
    """``[N, D]`` on every rank, of which each has read a part."""
    borders = np.linspace(0, len(samples), dist.get_world_size() + 1).astype(int)
    own = samples[borders[dist.get_rank()] : borders[dist.get_rank() + 1]]
    parts = dist.all_gather_object(embedder.embed(own) if own else None)
    return torch.cat([part for part in parts if part is not None])


def _of_pool(fit: Fit, unit: str) -> list[str]:
    if not (pool := fit.pool):
        return []
    found = (
        f"Of the unlabelled {unit}, {pool.unknown:,} are like no class and {pool.size:,} are left."
    )
    if pool.without is None:
        return [f"{found} Nothing can show whether they help, so they are not used."]
    return [
        f"{found} Held-out training photos give {pool.without:.1%} without them and "
        f"{pool.with_it:.1%} with them (mean recall), "
        + ("so they are used." if pool.is_used else "which is no clear gain, so they are not used.")
    ]


def findings(fit: Fit, embedder: Embedder) -> list[str]:
    lines, networks = [], embedder.encoder.networks
    if fit.by_examples is not None and fit.by_both is not None:
        lines.append(f"On held-out training photos, examples alone give {fit.by_examples:.1%}")
        if fit.uses_names:
            worth = 100 * (fit.by_both - fit.by_examples)
            lines[-1] += f", names alone {fit.by_names:.1%}, and both {fit.by_both:.1%}"
            lines[-1] += f" (mean recall). The names are worth {worth:+.1f} points"
        else:
            lines[-1] += " (mean recall)"
        lines[-1] += "."
    if fit.by_names is not None and not fit.uses_names:
        lines.append("The names do not describe the pictures, so they are not used.")
    if len(networks) > 1:
        shares = zip(networks, fit.network_weights, strict=True)
        lines.append(
            f"The networks weigh: {', '.join(f'{x.model_name} {y:.0%}' for x, y in shares)}."
        )
    if fit.unknown_auroc is None:
        return [*lines, "There are too few classes or photos to test `unknown`."]
    advice = (
        "" if fit.unknown_auroc >= UNKNOWN_WORKS_FROM else " Do not rely on it for such classes."
    )
    return [
        *lines,
        f"`unknown` keeps {KEPT:.0%} of known pictures. With classes left out in turn, it flagged "
        f"{fit.unknown_found:.0%} of theirs (AUROC {fit.unknown_auroc:.2f}).{advice}",
    ]
