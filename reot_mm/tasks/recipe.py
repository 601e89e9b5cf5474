"""A family's part in ``reot init``: how a base config is fitted to a user's data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mmengine.config import Config

from reot_mm.data.survey import Survey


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


class Recipe(ABC):
    unit: str  # what its data labels, as in `Survey.unit`
    name = ""  # for `--family`, if it has a starter of its own among others for that unit
    takes: Sequence[str] = ()  # the options that it reads, beside base, family and epochs

    def __init__(self, family: Any, survey: Survey, options: RecipeOptions) -> None:
        self.family, self.survey, self.options = family, survey, options
        self.start: dict[str, Any] | None = None  # a checkpoint that `load_from` must name

    def reading(self) -> tuple[Sequence[str], int] | None:
        """The frozen backbones that describe its samples in an audit, and their input's side."""
        return None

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
