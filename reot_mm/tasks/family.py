"""What a command may ask of a model family. A family has only the parts that it can serve."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, NoReturn, Protocol

import torch
from mmengine.config import Config
from mmengine.registry import MODELS, Registry
from torch import Tensor

from reot_mm.data.counts import ClassCounts
from reot_mm.data.survey import existing
from reot_mm.errors import BadValue
from reot_mm.losses.method import Method
from reot_mm.runtime.config_parts import as_list, parts_of, type_name

from .exporter import Exporter
from .pool import NEEDS_PROTOTYPES, SETTING
from .prediction_files import PredictionFiles
from .predictor import Predictor
from .recipe import Recipe

NAMER_NAMES = ("namer", "no_namer")  # as `--loss` spells them
POOL_NAMES = ("unlabelled", "no_unlabelled")
Site = tuple[dict[str, Any], str]  # a head's config, and the key of its loss


class NamerSettings(NamedTuple):
    """Those of a naming stage: of the model's part, and of its hook."""

    model: dict[str, Any]
    hook: dict[str, Any]


class Naming(Protocol):
    """How a family's detectors get a stage that looks at each found object again."""

    def with_settings(self, namer: NamerSettings | None, given: dict[str, Any]) -> NamerSettings:
        """Of that namer, or of a new one."""

    def attach(self, cfg: Config, namer: NamerSettings) -> Config: ...

    def detach(self, cfg: Config) -> tuple[Config, NamerSettings | None]: ...

    def as_fitted(self, cfg: Config, fitted_by: Config | None) -> None:
        """Takes the encoder out of a namer that was fitted without one."""

    def fit(self, cfg: Config, model: Any, dataset: Any, untaught: Sequence[int]) -> None:
        """``untaught`` are the labels that the detector was not trained on."""


class Family:
    title = "this kind of model"
    packages: Sequence[str] = ()  # what its parts import
    parts: ClassVar[dict[str, tuple[Registry, str]]] = {}  # by module: the registry and the names

    recipe: type[Recipe] | None = None
    predictor: type[Predictor] | None = None
    files: type[PredictionFiles] | None = None
    exporter: type[Exporter] | None = None
    naming: Naming | None = None
    fitting_hook = ""  # its key in `default_hooks`, if one fits prototypes

    # By their names in `--loss`: losses; edits of a stage; edits into a later stage that trains;
    # and later stages that only correct the biases, each of which gives its strength.
    methods: ClassVar[dict[str, Method]] = {}
    additions: ClassVar[dict[str, Callable[..., None]]] = {}
    second_stages: ClassVar[dict[str, Callable[..., None]]] = {}
    corrections: ClassVar[dict[str, Callable[..., float]]] = {}
    foreign_corrections: Sequence[str] = ()  # the toolkit's losses for rare classes declare nothing

    # A table shows the first group whose leading metric the runs have.
    headlines: Sequence[Sequence[str]] = ()
    has_background = False
    has_folds = False  # whether `reot compare --folds` works
    keeps_logits = False  # whether `reot compare` stores them
    dump_metric = "DumpResults"
    visualizer = "mmpretrain.UniversalVisualizer"

    def recognises(self, cfg: Config) -> bool:
        return False

    def refuse(self, what: str) -> NoReturn:
        raise BadValue(f"{what} is not available for {self.title}.")

    def files_of(self, predictor: Predictor) -> PredictionFiles:
        return (self.files or self.refuse("Predicting"))(predictor)

    def prepare_run(self, cfg: Config) -> None:
        """Add what its Runner needs, and what its configs leave to a training script."""

    def set_class_count(self, cfg: Config, count: int) -> None:
        raise NotImplementedError

    # Swapping the loss

    def loss_sites(self, cfg: Config) -> list[Site]:
        return []

    @property
    def addition_names(self) -> list[str]:
        stages = [*self.second_stages, *self.corrections]
        return [
            *self.additions,
            *stages,
            *NAMER_NAMES * bool(self.naming),
            *POOL_NAMES * bool(self.fitting_hook),
        ]

    def use_unlabelled(self, cfg: Config, folder: str | None) -> None:
        """Let the config's prototypes learn from those images, or from none."""
        hook = (cfg.get("default_hooks") or {}).get(self.fitting_hook)
        fitted = any(part.get("prototypes") or "namer" in part for part in parts_of([cfg.model]))
        if folder and not (hook and fitted):
            raise BadValue(NEEDS_PROTOTYPES)
        if hook:
            hook.pop(SETTING, None)
        if hook and folder:
            hook[SETTING] = str(existing(Path(folder)))

    def why_no_methods(self, cfg: Config) -> str:
        return f"The loss of {self.title} cannot be swapped by name. Write a config."

    def fit_head(self, head: dict[str, Any], wanted: str | None, method: str) -> None:
        """Make a head's config suit a new loss. ``wanted`` is the type that the loss asks for."""

    def metrics_need_counts(self, cfg: Config) -> bool:
        """Whether they cannot score without a hook that counts the training set."""
        return False

    # Later stages

    def second_stage_fault(self, first: Config, second: Config) -> str | None:
        return f"--then is not available for {self.title}."

    def start_from(self, cfg: Config, checkpoint: str) -> None:
        """Make a later stage start from the weights of the one before."""
        cfg.load_from = checkpoint

    def class_biases(self, model: Any) -> list[Tensor]:
        """What each stage adds to its softmax's logits, to be changed in place."""
        raise BadValue(
            f"Cannot fold a correction into {type(model).__name__}: that needs softmax logits that "
            "end in a bias, as in an image classifier, an R-CNN, DETR or Mask2Former."
        )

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

    # Scoring

    def add_fixed_ap(self, cfg: Config) -> str | None:
        """Make the last evaluation give fixed AP; or say why not, in words that follow it."""
        return f"is not available for {self.title}"

    def drawing_settings(self, folder: str | None) -> dict[str, Any]:
        """What makes the toolkit's visualization hook draw every prediction."""
        return {"enable": True, "out_dir": folder, "interval": 1}

    def default_tta(self, cfg: Config, pipeline: list[Any]) -> tuple[Any, Any]:
        """The ``tta_model`` and ``tta_pipeline`` for a config without its own."""
        return None, None
