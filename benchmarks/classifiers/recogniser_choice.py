"""What each network and the names are worth, on held-out training photos alone.

python -m benchmarks.classifiers.recogniser_choice DATA [--images FOLDER] [--about TEXT]
    [--per-class 60]

The figures are those that a fit prints: mean recall in five folds, and the AUROC of `unknown` with
classes left out. The last rows give the classes wrong names.
"""

import argparse
from itertools import combinations
from pathlib import Path

import numpy as np
import torch

from benchmarks.detectors.wrong_names import wrong_names
from reot_mm.core.discriminant import label_weights
from reot_mm.core.exemplars import capped
from reot_mm.core.prototype_fit import fit_prototypes
from reot_mm.core.prototypes import Prototypes
from reot_mm.data.formats import survey_data
from reot_mm.data.samples import labels_and_groups, samples_of_survey
from reot_mm.data.scan import scan_for_training
from reot_mm.data.survey import Source
from reot_mm.environment import describe_machine
from reot_mm.features.cache import DEFAULT_FOLDER
from reot_mm.features.embedding import Embedder
from reot_mm.features.encoder import CropEncoder
from reot_mm.features.names import SIGLIP2, Names
from reot_mm.features.recogniser import class_phrases
from reot_mm.tasks.classifier import Classifier
from reot_mm.tasks.rcnn.naming import BACKBONES, CROP_SIZE
from reot_mm.tasks.recipe import RecipeOptions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=Path)
    parser.add_argument("--about", default="")
    parser.add_argument("--per-class", type=int, default=60)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    survey = survey_data(Source(arguments.data, images=arguments.images))
    survey.splits = {"train": survey.splits["train"]}
    scan = scan_for_training(survey)
    samples = samples_of_survey(survey, scan, {path: path for path in scan.digests})
    rows = capped(*labels_and_groups(samples), arguments.per_class)
    labels, groups = (each[rows] for each in labels_and_groups(samples))
    if survey.unit == "objects":
        encoder = CropEncoder(BACKBONES, CROP_SIZE, SIGLIP2)
    else:
        encoder = Classifier.recipe(Classifier(), survey, RecipeOptions(encoder=SIGLIP2)).reader()
    encoder.load_pretrained()
    embedder, classes = Embedder(encoder, Path(DEFAULT_FOLDER)), survey.classes
    parts = embedder.embed([samples[row] for row in rows]).split(encoder.widths, 1)
    weights = label_weights(labels, groups, len(classes))

    def row(used: tuple[int, ...], title: str = "", phrases: dict | None = None) -> None:
        named, widths = len(parts) - 1 in used, [encoder.widths[each] for each in used]
        texts = embedder.texts(class_phrases(classes, Names(arguments.about, phrases)))
        prototypes = Prototypes(len(classes), widths, encoder.text_width * named)
        vectors = torch.cat([parts[each] for each in used], 1)
        fit = fit_prototypes(prototypes, vectors, weights, groups, texts if named else None)
        cells = [fit.by_examples, fit.by_names, fit.by_both, fit.unknown_auroc]
        title = title or " + ".join(encoder.networks[each].model_name for each in used)
        print(title, *(f"{100 * x:.1f}" for x in np.array(cells, float)), sep=" | ", flush=True)

    print(describe_machine(), f"\n{len(rows):,} samples | examples | names | both | AUROC")
    for count in range(1, len(parts) + 1):
        for used in combinations(range(len(parts)), count):
            row(used)
    for title, phrases in wrong_names(classes).items():
        row(tuple(range(len(parts))), title, phrases)


if __name__ == "__main__":
    main()
