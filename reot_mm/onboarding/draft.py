"""Writes the config that trains a base on surveyed data."""

from pathlib import Path
from typing import Any

from reot_mm.engine.configs import load_base
from reot_mm.engine.methods import recipe_settings

from .backbone import DEFAULT_BACKBONE, backbone_settings
from .choices import Choices, base_name, check_choices
from .data_section import DataSection
from .source_text import assignment
from .survey import Survey

CLASSES_INLINE = 200  # mmengine takes seconds to format a longer list


class Draft:
    """``files`` are the config, and its list of classes if that is too long to stand in it."""

    def __init__(self, survey: Survey, choices: Choices, out: Path) -> None:
        self.survey, self.choices = survey, choices
        self.files: dict[Path, str] = {}
        base = base_name(survey, choices)
        if base == str(out.resolve()):
            raise ValueError(f"{out} would inherit from itself. Give another --out.")
        self.base = load_base(base)
        check_choices(survey, choices, self.base)
        imports = (self.base.get("custom_imports") or {}).get("imports") or []
        imports = [imports] if isinstance(imports, str) else imports
        self.lines = [assignment("_base_", base)]
        self._set("custom_imports", {"imports": list(dict.fromkeys([*imports, "reot_mm"]))})
        self.side = choices.image_size
        if survey.kind != "smiles":
            self._name_classes(out)
        self._write_model()
        data = DataSection(survey, choices, self.base, self.side)
        self.notes = data.notes
        self.files[out] = "\n".join(self.lines + data.lines) + "\n"

    def _set(self, name: str, value: Any) -> None:
        self.lines.append(assignment(name, value))

    def _name_classes(self, out: Path) -> None:
        classes: Any = self.survey.classes
        # A dumped config is read again, and {{...}} in it would be filled in.
        if len(classes) > CLASSES_INLINE or any("{{" in name for name in classes):
            if odd := [name for name in classes if "\n" in name or "\r" in name]:
                raise ValueError(f"The class {odd[0]!r} has a line break in its name. Rename it.")
            listed = out.resolve().with_suffix(".classes.txt")
            self.files[listed] = "".join(f"{name}\n" for name in classes)
            classes = str(listed)
        self.lines.append("")
        self._set("metainfo", {"classes": classes})

    def _write_model(self) -> None:
        survey, choices, count = self.survey, self.choices, len(self.survey.classes)
        model: dict[str, Any] = {}
        preprocessor: dict[str, Any] = {}
        if survey.kind != "smiles" and (choices.backbone or not choices.base):
            name = choices.backbone or DEFAULT_BACKBONE
            model, preprocessor, fixed = backbone_settings(
                name, survey.is_detection, choices.freeze
            )
            if fixed and self.side not in (None, fixed):
                raise ValueError(f"{name} takes only {fixed} pixels. Leave out --image-size.")
            self.side = self.side or fixed
        self.lines.append("")
        if survey.is_detection:
            model |= {"data_preprocessor": preprocessor} if preprocessor else {}
            model |= self._detector_heads(count)
        elif survey.kind == "smiles":
            tasks = survey.splits["train"].dataset["label_columns"]
            model["head"] = {
                "num_tasks": len(tasks),
                "loss": _reot_over(self.base.model.head.get("loss")),
            }
        else:
            loss = _reot_over(self.base.model.head.get("loss"))
            model["head"] = model.get("head", {}) | {"num_classes": count, "loss": loss}
            if "num_classes" in self.base.get("data_preprocessor", {}):
                preprocessor["num_classes"] = count
            if preprocessor:
                self._set("data_preprocessor", preprocessor)
        if model:
            self._set("model", model)
        if choices.epochs:
            self._set("train_cfg", {"max_epochs": choices.epochs})

    def _detector_heads(self, count: int) -> dict[str, Any]:
        heads: dict[str, Any] = {}
        for key in ("bbox_head", "mask_head"):
            base = self.base.model.roi_head.get(key)
            for stage, head in enumerate(base if isinstance(base, list) else filter(None, [base])):
                settings: dict[str, Any] = {"num_classes": count}
                if key == "bbox_head":
                    settings["loss_cls"] = _reot_over(head.get("loss_cls"))
                if not isinstance(base, list):
                    heads[key] = settings
                    continue
                # A dict cannot override a list, so a cascade's heads are changed in place.
                place = f"_base_.model.roi_head.{key}[{stage}]"
                self._set(f"{place}.num_classes", count)
                if settings.get("loss_cls", {}).pop("_delete_", False):
                    self._set(f"{place}.loss_cls", settings["loss_cls"])
                elif "class_counts" in settings.get("loss_cls", {}):
                    self._set(f"{place}.loss_cls.class_counts", None)
        return {"roi_head": heads} if heads else {}


def _reot_over(loss: dict[str, Any] | None) -> dict[str, Any]:
    """A base's own RE-OT settings stay; of another loss, only what is part of the recipe."""
    if not loss or "REOTLoss" in str(loss["type"]):
        # Counts that the base gives are those of its own data.
        recount = {"class_counts": None} if loss and "class_counts" in loss else {}
        return {"type": "REOTLoss"} | recount
    return {"_delete_": True, "type": "REOTLoss"} | recipe_settings(loss)
