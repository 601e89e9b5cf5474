"""Small LVIS files, and predictions near their objects."""

import json

import numpy as np
import torch
from lvis import LVIS

HEIGHT, WIDTH = 120, 150
CATEGORY_IDS = [7, 3, 20, 4, 11, 9]  # unsorted, with gaps; the last has no objects


def random_box(rng):
    width, height = rng.choice([8, 25, 50, 110], 2).tolist()
    return [int(rng.integers(WIDTH - width)), int(rng.integers(HEIGHT - height)), width, height]


def write_truth(path, seed=0, edit=lambda contents: None):
    rng = np.random.default_rng(seed)
    images, annotations = [], []
    for image_id in rng.permutation(70)[:8].tolist():
        present = rng.choice(CATEGORY_IDS[:-1], rng.integers(7)).tolist()
        absent = [key for key in CATEGORY_IDS if key not in present]
        images.append(
            dict(id=image_id, height=HEIGHT, width=WIDTH, neg_category_ids=absent[1:])
            | dict(not_exhaustive_category_ids=present[3:4])
        )
        for category_id in present:
            x, y, w, h = box = random_box(rng)
            polygon = [x, y, x + w, y, x + w, y + h, x + w / 4, y + h]
            annotations.append(
                dict(id=len(annotations) + 1, image_id=image_id, category_id=category_id)
                | dict(bbox=box, area=0.875 * w * h, segmentation=[polygon])
                | dict(ignore=int(rng.random() < 0.1), iscrowd=int(rng.random() < 0.1))
            )
    categories = [
        dict(id=key, name=f"class {key}", frequency="rcf"[index % 3])
        for index, key in enumerate(CATEGORY_IDS)
    ]
    contents = dict(images=images, annotations=annotations, categories=categories)
    edit(contents)
    path.write_text(json.dumps(contents))
    return str(path)


def predict(ann_file, per_image, seed=0):
    """Samples near the truth, with scores that tie."""
    rng, truth = np.random.default_rng(seed), LVIS(ann_file)
    ids, samples = list(truth.cats), []
    for image_id, image in truth.imgs.items():
        objects, boxes, labels = truth.img_ann_map[image_id], [], []
        masks = torch.zeros(per_image, image["height"], image["width"], dtype=torch.bool)
        for mask in masks:
            near = rng.choice(objects) if objects and rng.random() < 0.7 else None
            x, y, w, h = near["bbox"] if near else random_box(rng)
            x, y = abs(x + rng.normal() * w / 12), abs(y + rng.normal() * h / 12)
            mask[int(y) : int(y + h), int(x) : int(x + w)] = True
            boxes.append([x, y, x + w, y + h])
            right = near and rng.random() < 0.6
            labels.append(ids.index(near["category_id"]) if right else rng.integers(len(ids)))
        scores, mask_scores = torch.tensor(rng.random((2, per_image)).round(1)).float()
        predicted = dict(bboxes=torch.tensor(boxes).float().reshape(-1, 4), masks=masks)
        predicted |= dict(
            labels=torch.tensor(labels).long(), scores=scores, mask_scores=mask_scores
        )
        shape = (image["height"], image["width"])
        samples.append(dict(img_id=image_id, ori_shape=shape, pred_instances=predicted))
    return samples


def score(metric, samples):
    for sample in samples:
        metric.process(None, [sample])
    return metric.evaluate(len(samples))
