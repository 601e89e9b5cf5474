"""What a user asks of ``reot init``, and whether it fits their data."""

from dataclasses import dataclass

from mmengine.config import Config

from reot_mm.engine.configs import SHIPPED, find_config

from .survey import Survey


@dataclass(frozen=True)
class Choices:
    """The flags of ``reot init``."""

    base: str | None = None
    backbone: str | None = None
    freeze: bool = False
    epochs: int | None = None
    image_size: int | None = None


def base_name(survey: Survey, choices: Choices) -> str:
    """What the written config inherits, named so that it is found from any folder."""
    base = choices.base or str(SHIPPED / _starter(survey))
    return base if "::" in base else str(find_config(base).resolve())


def predicts_masks(base: Config) -> bool:
    return bool((base.model.get("roi_head") or {}).get("mask_head"))


def check_choices(survey: Survey, choices: Choices, base: Config) -> None:
    model = base.get("model") or {}
    if survey.is_detection:
        fits, wanted = (
            "bbox_head" in (model.get("roi_head") or {}),
            "Faster, Mask or Cascade R-CNN",
        )
    else:
        wanted = "MoleculeClassifier" if survey.kind == "smiles" else "ImageClassifier"
        fits = wanted in str(model.get("type"))
    if not fits:
        raise ValueError(
            f"This data needs a base whose model is {wanted}, got {model.get('type')}."
        )
    if predicts_masks(base) and not survey.has_masks:
        raise ValueError("The base predicts masks, and the data has only boxes. Use Faster R-CNN.")
    if not (base.get("train_dataloader") and base.get("val_dataloader")):
        raise ValueError(
            "The base needs a train_dataloader and a val_dataloader. Use a whole config."
        )
    if choices.base and (choices.epochs or choices.image_size):
        raise ValueError(
            "--base brings its own schedule and image size. Change them in the config."
        )
    if choices.base and choices.freeze and not choices.backbone:
        raise ValueError("--freeze is for a timm backbone. Add --backbone.")
    if survey.kind == "smiles" and (choices.backbone or choices.freeze or choices.image_size):
        raise ValueError("--backbone, --freeze and --image-size are for images. Leave them out.")
    for name, split in survey.splits.items():
        if not any(split.counts.values()):
            raise ValueError(f"The {name} split of {split.path} has no labels. See `reot inspect`.")


def _starter(survey: Survey) -> str:
    if survey.kind == "smiles":
        return "_base_/gcn.py"
    if not survey.is_detection:
        return "_base_/starter_classifier.py"
    return f"_base_/starter_{'mask' if survey.has_masks else 'faster'}-rcnn.py"
