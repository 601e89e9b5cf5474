"""Distances between classes in a hierarchy file."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

from reot_mm.data.text import class_name, numbered_lines
from reot_mm.errors import BadValue


def class_distances(path: Path, names: Sequence[str]) -> np.ndarray:
    """``[K, K]`` edges on the shortest path between classes, from a line ``PARENT CHILD`` an edge.

    That is the format of ImageNet's wordnet.is_a.txt. Names with spaces need a tab, a semicolon or
    a comma between them.
    """
    nodes: dict[str, int] = {}
    edges = []
    for number, line in numbered_lines(path):
        separator = next((each for each in "\t;," if each in line), " ")
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        pair = [class_name(cell.strip()) for cell in cells if cell.strip()]
        if len(pair) == 2:
            edges.append([nodes.setdefault(name, len(nodes)) for name in pair])
        elif pair and edges:  # above the first edge, it is a title
            raise BadValue(f"{path}, line {number}: expected PARENT CHILD; got {line[:200]!r}.")
    names = list(map(class_name, names))
    if missing := [name for name in names if name not in nodes]:
        raise BadValue(
            f"{path} lacks the class {missing[0]!r}. Add it; or, if the file knows the classes by "
            "other names, give the metric class_ids."
        )
    graph = coo_array(
        (np.ones(len(edges)), np.array(edges, np.int32).T), shape=(len(nodes),) * 2
    ).tocsr()
    places = [nodes[name] for name in names]
    # A row at a time: WordNet has 80,000 nodes.
    distances = np.stack(
        [shortest_path(graph, "D", False, unweighted=True, indices=i)[places] for i in places]
    )
    if np.isinf(distances).any():
        first, second = (names[index] for index in np.argwhere(np.isinf(distances))[0])
        raise BadValue(f"{path} has no path from {first!r} to {second!r}. Add a common root.")
    return distances
