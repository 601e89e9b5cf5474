"""A detection dataset that reads COCO and LVIS files as users have them."""

from collections import Counter, defaultdict
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmengine.fileio import join_path

from reot_mm.checks import check_flag, warn
from reot_mm.data.annotation_file import (
    AnnotationFile,
    box_as_mask,
    has_mask,
    image_name,
    is_trained_on,
)
from reot_mm.data.drafts import UNREVIEWED, is_unreviewed
from reot_mm.data.image_loading import guard_loading
from reot_mm.data.survey import GROUP
from reot_mm.data.text import class_name
from reot_mm.errors import BadValue

FAULTS_SHOWN = 5


class AnnotatedImages(BaseDetDataset):
    """Label i is the category named ``metainfo['classes'][i]``, wherever the file lists it.

    Images without objects are kept. Faulty annotations are left out, with a warning. A
    photo with an object that has no box is not trained on, since that would count as background.

    Args:
        with_masks: Whether to give masks. True if the pipeline loads them. An object that has
            only a box then has that as its mask.
    """

    METAINFO = {"labels_by_name": True}  # noqa: RUF012

    def __init__(self, with_masks: bool = False, **stock: Any) -> None:
        if stock.get("filter_cfg"):
            raise BadValue("AnnotatedImages keeps every image. Leave out filter_cfg.")
        self.with_masks = check_flag("with_masks", with_masks)
        # MMDetection would take each object without a mask for one to ignore, and learn nothing.
        steps = [step for step in stock.get("pipeline", ()) if isinstance(step, dict)]
        self.with_masks |= not stock.get("test_mode") and any(s.get("with_mask") for s in steps)
        super().__init__(**stock)
        guard_loading(self)

    def prepare_data(self, index: int) -> Any:
        guard_loading(self)  # again, since PipelineSwitchHook replaces the pipeline
        return super().prepare_data(index)

    def load_data_list(self) -> list[dict[str, Any]]:
        file = AnnotationFile(self.ann_file, self.backend_args)
        names = file.category_names()
        classes = self._metainfo.setdefault("classes", tuple(names.values()))
        file.check_spelling(classes)
        labels = {class_name(name): label for label, name in enumerate(classes)}
        instances, faults = defaultdict(list), []
        objects = [each for each in file.annotations if isinstance(each, dict)]
        if self.with_masks and objects and not any(map(has_mask, objects)):
            raise BadValue(f"{self.ann_file} has no masks to train on. Use a model without masks.")
        for index, annotation in enumerate(file.annotations):
            fault = file.fault_of(annotation)
            if not fault and names[annotation["category_id"]] not in labels:
                fault = f"is of {names[annotation['category_id']]!r}, which is not in `classes`"
            if not fault and self.with_masks:
                if not has_mask(annotation):
                    annotation["segmentation"] = box_as_mask(annotation)
                fault = file.mask_fault_of(annotation)
            if fault:
                faults.append(f"annotations[{index}] {fault}")
                continue
            left, top, width, height = annotation["bbox"]
            instances[annotation["image_id"]].append(
                {
                    "bbox": [left, top, left + width, top + height],
                    "bbox_label": labels[names[annotation["category_id"]]],
                    "ignore_flag": int(not is_trained_on(annotation)),
                    "mask": annotation["segmentation"] if self.with_masks else [],
                }
            )
        if faults:
            heading = (
                f"{self.ann_file}: {len(faults)} objects are left out; `reot inspect` lists them."
            )
            warn("\n  ".join([heading, *faults[:FAULTS_SHOWN]]))
        file.check_fields("images", list(file.images.values()), ("height", "width"))
        unreviewed = Counter(each.get("image_id") for each in objects if is_unreviewed(each))
        unboxed = set() if self.test_mode else file.unboxed_images()
        # Without a data_prefix, mmengine's default one holds the data_root, under another key.
        folder = self.data_prefix.get("img", self.data_prefix.get("img_path", ""))
        return [
            {
                "img_path": join_path(folder, image_name(image)),
                "img_id": key,
                "height": image["height"],
                "width": image["width"],
                "instances": instances[key],
            }
            | {field: image[field] for field in ("tile_of", GROUP) if field in image}
            | ({UNREVIEWED: unreviewed[key]} if unreviewed[key] else {})
            for key, image in file.images.items()
            if key not in unboxed
        ]
