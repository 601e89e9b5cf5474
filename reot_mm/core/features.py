"""Measures of a feature space. Features are ``[N, D]``, and are put on the unit sphere first."""

import torch
import torch.nn.functional as F
from torch import Tensor

ROWS_AT_ONCE = 256


def knn_votes(
    queries: Tensor, references: Tensor, labels: Tensor, num_classes: int, k: int
) -> Tensor:
    """``[N, K]``: the votes of each query's k nearest references by cosine, as shares.

    Nearer neighbours weigh a trace more, so that distance, not the order of classes, breaks a tie.
    """
    references, k = F.normalize(references), min(k, len(references))
    ballots = 1 + 0.5 ** torch.arange(1, k + 1, dtype=torch.float64) / 2
    nearest = [(rows @ references.T).topk(k).indices for rows in queries.split(ROWS_AT_ONCE)]
    voters = labels[torch.cat(nearest)]
    votes = queries.new_zeros(len(queries), num_classes)
    return votes.scatter_add_(1, voters, (ballots / ballots.sum()).to(votes).expand(voters.shape))


def feature_measures(
    features: Tensor, labels: Tensor, k: int, class_distances: Tensor | None = None
) -> dict[str, float]:
    """Over the classes present, in Euclidean distances; NaN where there are too few to measure.

    ``alignment`` is the mean distance within a class, and ``uniformity`` that between the classes'
    normalised centres. ``neighbourhood_uniformity`` is the mean distance from a centre to its k
    nearest, and ``reasonability`` the mean of the ``[K, K]`` ``class_distances`` to those k.
    """
    classes = labels.unique()
    groups = [F.normalize(features[labels == each].double()) for each in classes]
    centres = F.normalize(torch.stack([group.mean(0) for group in groups]))
    between = torch.cdist(centres, centres).fill_diagonal_(torch.inf)
    distances, neighbours = between.topk(min(k, len(classes) - 1), largest=False)
    measures = {
        "alignment": torch.stack([F.pdist(group).mean() for group in groups]).nanmean(),
        "uniformity": F.pdist(centres).mean(),
        "neighbourhood_uniformity": distances.mean(),
    }
    if class_distances is not None:
        measures["reasonability"] = class_distances[classes[:, None], classes[neighbours]].mean()
    return {name: float(value) for name, value in measures.items()}
