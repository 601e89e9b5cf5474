"""How right `reot label` is from names alone, and after a simulated reviewer has decided some.

python -m benchmarks.labels.drafts FOLDER [--decided 500]

FOLDER has a folder for each class, whose names are given and which only the reviewer sees. The
reviewer takes the list's first rows.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import reot_mm
from benchmarks.classifiers import vectors
from benchmarks.tables import keep
from reot_mm.core.drafting import NO_LABEL, draft
from reot_mm.data.spreadsheet import write_csv
from reot_mm.features.names import SIGLIP2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--decided", type=int, default=500)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    names = sorted(each.name for each in arguments.folder.iterdir())
    first = reot_mm.label(arguments.folder, names=names)
    listed = first.to_review.suspects[: arguments.decided]
    rows = [(x.path, x.label, x.id, Path(x.path).parent.name) for x in listed]
    with tempfile.TemporaryDirectory() as scratch:
        write_csv(
            file := Path(scratch, "decisions.csv"), [("path", "label", "id", "new_label"), *rows]
        )
        started = time.process_time()
        second = reot_mm.label(arguments.folder, names=names, decisions=file)
    print(f"The second command takes {time.process_time() - started:.0f} s.")
    truth = np.array([Path(each.path).parent.name for each in first.rows])
    rest, kept = np.array([each.labelled_by == "model" for each in second.rows]), {}
    decided = f"after a simulated reviewer has decided {len(rows)}"
    for title, drafts in {"by relaxed transport: the default": first, decided: second}.items():
        right = 100 * (np.array([each.label for each in drafts.rows]) == truth)
        kept[title] = {"right": [right.mean()], "of the undecided": [right[rest].mean()]}
    data = vectors.read(arguments.folder, encoder=SIGLIP2)
    assert data.texts is not None
    best = (data.values[:, -data.texts.shape[1] :].float() @ data.texts.T).argmax(1).numpy()
    unlabelled = np.full(len(best), NO_LABEL)
    found = draft(
        data.values,
        data.widths,
        unlabelled,
        data.groups,
        len(names),
        data.texts,
        0,
        lambda x, _: x.softmax(1),
    )
    plain = {"each image's best name": best, "taught by each other, by a softmax": found.best}
    rivals = {title: {"right": [100 * (x == data.labels).mean()]} for title, x in plain.items()}
    keep("drafts", "", rivals | kept, images=len(truth))


if __name__ == "__main__":
    main()
