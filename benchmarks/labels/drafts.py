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
from reot_mm.core.drafting import NO_LABEL, draft
from reot_mm.data.spreadsheet import write_csv
from reot_mm.environment import describe_machine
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
    print(
        describe_machine(),
        f"\n{len(first.rows):,} images; again in {time.process_time() - started:.0f} s",
    )
    rest = np.array([each.labelled_by == "model" for each in second.rows])
    for title, drafts in {"from names": first, f"with {len(rows)} decided": second}.items():
        right = np.array([x.label == Path(x.path).parent.name for x in drafts.rows])
        unknown = np.mean([each.unknown for each in drafts.rows])
        print(f"{title}: {right.mean():.1%}; rest {right[rest].mean():.1%}; unknown {unknown:.1%}")
    data = vectors.read(arguments.folder, encoder=SIGLIP2)
    assert data.texts is not None
    best = (data.values[:, -data.texts.shape[1] :].float() @ data.texts.T).argmax(1).numpy()
    print(f"each image's best name: {(best == data.labels).mean():.1%}")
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
    print(f"from names, by softmax and not transport: {(found.best == data.labels).mean():.1%}")


if __name__ == "__main__":
    main()
