"""A family's part in ``reot init``: how a base config is fitted to a user's data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmengine.config import Config

from reot_mm.data.survey import Split, Survey
from reot_mm.runtime.config_parts import parts_of
from reot_mm.runtime.record import ModelRecord

from .pool import pool_files

if TYPE_CHECKING:
    from reot_mm.features.encoder import Encoder

    from .family import Family


@dataclass(frozen=True)
class RecipeOptions:
    """The flags of ``reot init`` that choose the model."""

    base: str | None = None
    family: str | None = None
    backbone: str | None = None
    freeze: bool = False
    epochs: int | None = None
    image_size: int | None = None
    weights: str | None = None
    adapt: bool = False
    no_namer: bool = False
    tile: int | None = None
    fine_tune: bool = False
    encoder: str | None = None
    about: str | None = None
    add_class: tuple[str, ...] = ()
    unlabelled: str | None = None
    checkpoint: dict[str, Any] | None = field(default=None, repr=False)  # what `weights` holds

    @cached_property
    def earlier(self) -> ModelRecord:
        """That of ``weights``."""
        return ModelRecord.of(self.checkpoint or {})

    @property
    def frozen(self) -> bool:
        """A base keeps its own recipe, unless it is told otherwise."""
        return self.freeze or not (self.fine_tune or self.base)

    @property
    def asks_for_names(self) -> bool:
        return bool(self.names) or self.encoder not in (None, "none")

    @property
    def names(self) -> dict[str, Any]:
        """The settings of ``Names``."""
        given = {"about": self.about, "added": list(self.add_class)}
        return {key: value for key, value in given.items() if value}


class Recipe(ABC):
    unit: str  # what its data labels, as in `Survey.unit`
    name = ""  # for `--family`, if it has a starter of its own among others for that unit
    takes: Sequence[str] = ()  # the options that it reads, beside base, family and epochs

    def __init__(self, family: "Family", survey: Survey, options: RecipeOptions) -> None:
        self.family, self.survey, self.options = family, survey, options
        self.start: dict[str, Any] | None = None  # a checkpoint that `load_from` must name

    @property
    def earlier_model(self) -> Any:
        """The settings of the model that it goes on from, where they take the defaults' place."""
        cfg = self.options.earlier.config
        return cfg.model if cfg and not self.options.base and self.family.recognises(cfg) else {}

    @property
    def earlier_backbone(self) -> dict[str, Any]:
        return next(
            (x for x in parts_of([self.earlier_model.get("backbone")]) if "model_name" in x), {}
        )

    @property
    def earlier_side(self) -> int | None:
        known = self.options.earlier.input
        return min(known.scale) if self.earlier_backbone and known and known.scale else None

    @property
    def reads_names(self) -> bool:
        return False

    @cached_property
    def names(self) -> dict[str, Any]:
        """The settings of ``Names``: those of the earlier model, and then the given ones."""
        parts = parts_of([self.earlier_model]) if self.reads_names else ()
        earlier = dict(next((part["names"] for part in parts if part.get("names")), {}))
        added = list(dict.fromkeys([*earlier.get("added", ()), *self.options.add_class]))
        known = {*self.survey.classes, *added}
        phrases = {x: own for x, own in (earlier.get("phrases") or {}).items() if x in known}
        names = earlier | self.options.names | {"added": added, "phrases": phrases}
        return {key: value for key, value in names.items() if value}

    @cached_property
    def pool_size(self) -> int:
        """The unlabelled images."""
        return len(pool_files(Path(self.options.unlabelled))) if self.options.unlabelled else 0

    @property
    def trained_and_scored(self) -> tuple[Split, Split]:
        """Once any hold-out has been made."""
        splits = self.survey.splits
        return splits["train"], splits.get("val") or splits["test"]

    def reader(self) -> "Encoder | None":
        """What its default model describes samples with."""
        return None

    def work(self, cfg: Config) -> float | None:
        """The operations of a first run, roughly; None if that is not known."""
        return None

    def carried(self, weights: dict[str, Any], cfg: Config) -> dict[str, Any]:
        """Those of a trained model that training can go on from, by their names in ``cfg``."""
        return weights

    @abstractmethod
    def starter(self) -> str:
        """The base if the user names none, in ``configs/_base_``."""

    def default_method(self, cfg: Config) -> str:
        """The ``--loss`` that it writes."""
        return "reot"

    @abstractmethod
    def fit_model(self, cfg: Config) -> list[str]:
        """Set the class count and the user's options. Returns notes for the user."""

    @abstractmethod
    def fit_split(self, cfg: Config, split: str, dataset: dict[str, Any]) -> None:
        """Point a loader and its evaluator at a dataset."""
