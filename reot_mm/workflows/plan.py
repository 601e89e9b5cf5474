"""How a model is made: its stages, and how each of them is run."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from mmengine.config import Config


@dataclass(frozen=True)
class Stage:
    """Any but the first starts from the weights of the one before.

    Attributes:
        action: It trains ``cfg``, corrects the class biases at ``strength``, or fits the namer
            that ``cfg`` has. Then it scores ``cfg``.
    """

    cfg: Config
    action: Literal["train", "rebalance", "name"] = "train"
    strength: float | None = None


@dataclass(frozen=True)
class Folds:
    count: int
    split: str  # the one to report; with "val", the test set stays out of the folds


@dataclass(frozen=True)
class Plan:
    stages: tuple[Stage, ...]
    ranks: int = 1
    folds: Folds | None = None

    @property
    def cfg(self) -> Config:
        """Of the finished model."""
        return self.stages[-1].cfg

    def earlier(self) -> "Plan | None":
        """Without its last stage."""
        return replace(self, stages=self.stages[:-1]) if self.stages[1:] else None

    def seeded(self, seed: int) -> "Plan":
        """A copy with that seed, and without the settings that tell only where a config runs."""

        def own(cfg: Config) -> Config:
            randomness = {**(cfg.get("randomness") or {}), "seed": seed}
            fixed = {"randomness": randomness, "launcher": "none", "work_dir": None}
            return Config(cfg.to_dict() | fixed)

        return replace(self, stages=tuple(replace(x, cfg=own(x.cfg)) for x in self.stages))

    def to_dict(self) -> dict[str, Any]:
        return {
            "stages": [vars(stage) | {"cfg": stage.cfg.to_dict()} for stage in self.stages],
            "ranks": self.ranks,
            "folds": self.folds and asdict(self.folds),
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Plan":
        stages = (Stage(**each | {"cfg": Config(each["cfg"])}) for each in stored["stages"])
        return cls(tuple(stages), stored["ranks"], stored["folds"] and Folds(**stored["folds"]))
