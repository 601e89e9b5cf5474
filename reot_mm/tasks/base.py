"""What a command may ask of a model family. A family overrides what it can do."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Protocol

import torch
from mmengine.config import Config
from mmengine.registry import MODELS, Registry
from torch import Tensor

from reot_mm.data.counts import ClassCounts
from reot_mm.data.survey import Survey
from reot_mm.errors import BadValue
from reot_mm.losses.method import Method
from reot_mm.runtime.configs import as_list, type_name

from .image_model import ImageModel

NAMER_NAMES = ("namer", "no_namer")  # as `--loss` spells them
Site = tuple[dict[str, Any], str]  # a head's config, and the key of its loss


@dataclass(frozen=True)
class Choices:
    """The flags of ``reot init``."""

    base: str | None = None
    family: str | None = None
    backbone: str | None = None
    freeze: bool = False
    epochs: int | None = None
    image_size: int | None = None
    weights: str | None = None
    adapt: bool = False
    no_namer: bool = False


@dataclass(frozen=True)
class Wanted:
    """The flags of ``reot predict``."""

    show_dir: Path | None = None
    threshold: float | None = None
    thresholds: Path | None = None
    all_classes: bool = False
    find_rare: int | None = None
    image_column: str | None = None
    smiles_column: str = "smiles"


@dataclass(frozen=True)
class NamerSettings:
    """The settings of a naming stage: those of the model's part, and those of its hook."""

    model: dict[str, Any]
    hook: dict[str, Any]

    def with_settings(self, settings: dict[str, Any]) -> "NamerSettings":
        return NamerSettings(self.model | settings, self.hook)


class Naming(Protocol):
    """How a family's detectors get a stage that looks at each found object again."""

    def attach(self, cfg: Config, namer: NamerSettings) -> Config: ...

    def detach(self, cfg: Config) -> tuple[Config, NamerSettings | None]: ...

    def fit(self, cfg: Config, model: Any, dataset: Any) -> None: ...


class Task:
    title = "this kind of model"
    family = ""  # its name for `reot init --family`; empty if it has no recipe of its own
    unit = ""  # what its data labels, as in `Survey.unit`; empty if `reot init` cannot serve it
    packages: Sequence[str] = ()  # what its parts import
    parts: ClassVar[dict[str, tuple[Registry, str]]] = {}  # by module: the registry and the names
    methods: ClassVar[dict[str, Method]] = {}  # by `--loss` name
    # Edits of a config that `--loss` also takes by name: of this stage, or into a second one.
    additions: ClassVar[dict[str, Callable[..., None]]] = {}
    second_stages: ClassVar[dict[str, Callable[..., None]]] = {}
    corrections: ClassVar[dict[str, Callable[..., float]]] = {}  # each gives a strength
    naming: Naming | None = None
    # A table shows the first group whose leading metric the runs have.
    headlines: Sequence[Sequence[str]] = ()
    has_background = False
    foreign_corrections: Sequence[str] = ()  # the toolkit's losses for rare classes declare nothing
    takes_weights = False  # whether `reot init --weights` works
    has_adapters = False  # whether `reot init --adapt` works
    has_folds = False  # whether `reot compare --folds` works
    keeps_logits = False  # whether `reot compare` stores them
    has_onnx = False
    predict_flags: Sequence[str] = ()  # the fields of `Wanted` that it reads
    predictions_suffix = ".csv"
    dump_metric = "DumpResults"

    def recognises(self, cfg: Config) -> bool:
        return False

    def refuse(self, what: str) -> NoReturn:
        raise BadValue(f"{what} is not available for {self.title}.")

    # Training and scoring

    def loss_sites(self, cfg: Config) -> list[Site]:
        return []

    @property
    def addition_names(self) -> list[str]:
        stages = [*self.second_stages, *self.corrections]
        return [*self.additions, *stages, *(NAMER_NAMES if self.naming else ())]

    def fit_head(self, head: dict[str, Any], wanted: str | None, method: str) -> None:
        """Make a head's config suit a new loss. ``wanted`` is the type that the loss asks for."""

    def metrics_need_counts(self, cfg: Config) -> bool:
        """Whether they cannot score without a hook that counts the training set."""
        return False

    def correction_in(self, cfg: Config) -> str | None:
        """What in its losses moves the model away from the class shares that it trains on."""
        for head, key in self.loss_sites(cfg):
            loss = head.get(key) or {}
            weights = as_list(loss.get("class_weight"))  # a query head only weights its background
            if len(set(weights[: len(weights) - self.has_background])) > 1:
                return "class_weight"
            name = type_name(loss)
            declared: Any = MODELS.get(name) if name in MODELS.module_dict else None
            if name in self.foreign_corrections or (
                hasattr(declared, "corrects") and declared.corrects(loss)
            ):
                return name
        return None

    def training_offsets(
        self, cfg: Config, counts: ClassCounts, schedule: dict[str, float] | None = None
    ) -> Tensor | None:
        """``[K]``: what a classifier's training has taken off its logits; None if that is unknown.

        ``schedule`` is where its hook had got to; by default, the end.
        """
        if not self.correction_in(cfg):
            return torch.zeros(len(counts.drawn), dtype=torch.float64)
        ((head, key),) = self.loss_sites(cfg)
        if type_name(head[key]) not in MODELS.module_dict:  # the toolkit's, with class weights
            weights = torch.tensor(head[key]["class_weight"], dtype=torch.float64)
            return -weights.log() if type_name(head[key]) == "CrossEntropyLoss" else None
        loss = MODELS.build(head[key])
        if hasattr(loss, "set_class_counts") and not loss.counts_given:
            loss.set_class_counts(counts)
        vars(loss).update(schedule or {})
        return loss.training_offsets(len(counts.drawn))

    def why_no_methods(self, cfg: Config) -> str:
        return f"The loss of {self.title} cannot be swapped by name. Write a config."

    def check_second_stage(self, first: Config, second: Config) -> None:
        self.refuse("--then")

    def start_from(self, cfg: Config, checkpoint: str) -> None:
        """Make a second stage start from the first one's weights."""
        cfg.load_from = checkpoint

    def add_fixed_ap(self, cfg: Config) -> str | None:
        """Make the last evaluation give fixed AP; or say why not, in words that follow it."""
        return f"is not available for {self.title}"

    def drawing_settings(self, folder: str | None) -> dict[str, Any]:
        """What makes the toolkit's visualization hook draw every prediction."""
        return {"enable": True, "out_dir": folder, "interval": 1}

    def default_tta(self, cfg: Config, pipeline: list[Any]) -> tuple[Any, Any]:
        """The ``tta_model`` and ``tta_pipeline`` for a config without its own."""
        return None, None

    def class_biases(self, model: Any) -> list[Tensor]:
        """What each stage adds to its softmax's logits, to be changed in place."""
        raise BadValue(
            f"Cannot fold a correction into {type(model).__name__}: that needs softmax logits that "
            "end in a bias, as in an image classifier, an R-CNN, DETR or Mask2Former."
        )

    # Predicting and exporting

    def predict(self, cfg: Config, checkpoint: str, source: Path, out: Path, wanted: Wanted) -> str:
        """Write predictions for new data, and return a summary."""
        self.refuse("`reot predict`")

    def for_new_images(self, cfg: Config) -> Config:
        """A copy whose ``model`` is whole, and whose ``pipeline`` starts by loading a file."""
        self.refuse("Working on new images")

    def class_scores(self, model: ImageModel, paths: list[str]) -> Iterator[tuple[str, Any]]:
        """Each image, with a ``[K]`` array of how likely it is to hold each class."""
        raise NotImplementedError

    def make_stock(self, model: ImageModel, checkpoint: str) -> dict[str, Any]:
        """The settings of an exported config. It may edit the model's weights to fit them."""
        raise NotImplementedError

    def export_fault(self, model: ImageModel, folder: Path, paths: list[str]) -> str | None:
        """How the toolkit's inferencer, without this package, differs from the model."""
        raise NotImplementedError

    def write_onnx(self, model: ImageModel, folder: Path, paths: list[str]) -> float:
        """Returns the largest difference between its probabilities and the model's."""
        raise NotImplementedError

    # Writing a config

    def starter(self, survey: Survey, choices: Choices) -> str:
        """The default recipe, in ``configs/_base_``."""
        raise NotImplementedError

    def default_method(self, cfg: Config) -> str:
        """The ``--loss`` that ``reot init`` writes."""
        return "reot"

    def fit_model(self, cfg: Config, survey: Survey, choices: Choices) -> list[str]:
        """Set the class count and the user's choices. Returns notes for the user."""
        raise NotImplementedError

    def fit_split(self, cfg: Config, survey: Survey, split: str, dataset: dict[str, Any]) -> None:
        """Point a loader and its evaluator at a dataset."""
        raise NotImplementedError
