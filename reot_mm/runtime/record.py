"""What a model means: the one record that its checkpoint carries, as ``meta['reot']``."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from mmengine.config import Config

from reot_mm.data.class_order import ClassOrder
from reot_mm.data.manifest import packed, unpacked

from .checkpoints import CHECKPOINT_FORMAT, our_entry
from .config_parts import parts_of

# Stored under their own names, if they are set.
PLAIN = (
    *("category_ids", "train_counts", "train_photos", "train_side", "loss_counts", "schedule"),
    *("untaught", "rebalanced", "started_from"),
)
SETTINGS = ("model", "default_scope", "tile", "val_dataloader", "test_dataloader")


class Input(NamedTuple):
    """How a photo becomes what the model sees."""

    scale: tuple[int, ...] | None = None
    tile: int | None = None
    value_range: tuple[int, ...] | None = None

    @classmethod
    def of(cls, cfg: Any) -> "Input":
        steps = list(parts_of([cfg.get("test_dataloader") or cfg.get("val_dataloader")]))

        def first(key: str) -> Any:
            return next((step[key] for step in steps if step.get(key)), None)

        return cls.read([first("scale"), cfg.get("tile"), first("value_range")])

    @classmethod
    def read(cls, values: Any) -> "Input":
        fields: Any = (tuple(each) if isinstance(each, list) else each for each in values)
        return cls(*fields)


class Threshold(NamedTuple):
    value: float  # 0 if validation found no right detection
    weights: str | None  # the digest of the model that chose it; None if it was carried over


@dataclass(frozen=True)
class ModelRecord:
    """Whatever starts from, scores, refits or ships a model asks this. A field may be unknown.

    Attributes:
        classes: Their names, by label.
        seen: The digests of all images that it, or a model that it started from, was trained on.
        data_hash: Of its own training set, with the labels.
        train_counts, train_photos: Of each class, its distinct samples and their photos.
        train_side: The longest side of the training photos.
        loss_counts: For each loss, the class counts that training drew.
        schedule: Where the prior's schedule had got to.
        untaught: The labels that it was not trained on, where its counts do not tell them.
        rebalanced: What ``reot rebalance`` has done.
        started_from: The checkpoint that ``reot init --weights`` made it of.
        config_text: The config that it was made by.
    """

    classes: Sequence[str] = ()
    category_ids: Sequence[Any] = ()
    input: Input | None = None
    threshold: Threshold | None = None
    seen: frozenset[str] | None = field(default=None, repr=False)
    data_hash: str | None = None
    train_counts: list[int] | None = None
    train_photos: list[int] | None = None
    train_side: int | None = None
    loss_counts: Mapping[str, Any] | None = None
    schedule: dict[str, float] | None = None
    untaught: Sequence[int] | None = None
    rebalanced: Mapping[str, Any] | None = None
    started_from: str | None = None
    config_text: str = field(default="", repr=False)

    @classmethod
    def of(cls, checkpoint: Mapping[str, Any]) -> "ModelRecord":
        """Of any checkpoint. One without an ``input`` of ours has it in its config."""
        entry = our_entry(meta := checkpoint.get("meta") or {})
        names = (meta.get("dataset_meta") or {}).get("classes") or meta.get("CLASSES") or ()
        data, threshold, text = entry.get("data"), entry.get("threshold"), meta.get("cfg")
        record = cls(
            classes=list(map(str, names)),
            threshold=Threshold(**threshold) if threshold else None,
            seen=frozenset(unpacked(data["contents"])) if data else None,
            data_hash=data["hash"] if data else None,
            config_text=text if isinstance(text, str) else "",
            **{name: entry[name] for name in PLAIN if name in entry},
        )
        if stored := entry.get("input"):
            return replace(record, input=Input.read(map(stored.get, Input._fields)))
        return replace(record, input=Input.of(record.config)) if record.config else record

    def as_meta(self, meta: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """With the rest of ``meta``. It holds only plain values, which every loader allows."""
        entry: dict[str, Any] = {"format": CHECKPOINT_FORMAT}
        entry |= {x: getattr(self, x) for x in PLAIN if getattr(self, x) not in (None, ())}
        entry |= {x: own._asdict() for x in ("input", "threshold") if (own := getattr(self, x))}
        if self.seen is not None:
            entry["data"] = {"hash": self.data_hash, "contents": packed(self.seen)}
        meta = dict(meta or {}) | {"reot": entry}
        stored = (meta.get("dataset_meta") or {}).get("classes") or ()
        if list(map(str, stored)) != list(self.classes):
            meta["dataset_meta"] = {"classes": tuple(self.classes)}
        return meta | ({"cfg": self.config_text} if self.config_text else {})

    @property
    def counts(self) -> Sequence[float]:
        """Of each class's training samples; empty if they are not known."""
        return self.train_counts or next(iter((self.loss_counts or {}).values()), None) or ()

    @property
    def class_order(self) -> ClassOrder:
        return ClassOrder("the checkpoint", list(self.classes), list(self.category_ids))

    @cached_property
    def config(self) -> Config | None:
        """The settings that give the weights their meaning, read without the config's imports."""
        settings = {}
        with suppress(SyntaxError, ValueError, TypeError):
            for node in ast.parse(self.config_text).body:
                names = map(ast.unparse, node.targets) if isinstance(node, ast.Assign) else ()
                for name in (name for name in names if name in SETTINGS):
                    settings[name] = _plain_value(node.value)  # type: ignore[attr-defined]
        return Config(settings) if "model" in settings else None


def _plain_value(node: ast.expr) -> Any:
    """A checkpoint may be a stranger's, so nothing in its config is run."""
    match node:
        case ast.Call(ast.Name("dict"), given, named):
            return dict(*map(_plain_value, given), **{x.arg: _plain_value(x.value) for x in named})  # type: ignore[arg-type]
        case ast.Call(ast.Name("float"), [text], []):
            return float(ast.literal_eval(text))
        case ast.Dict(keys, values):
            return {_plain_value(x): _plain_value(y) for x, y in zip(keys, values, strict=True)}  # type: ignore[arg-type]
        case ast.List(items):
            return list(map(_plain_value, items))
        case ast.Tuple(items):
            return tuple(map(_plain_value, items))
    return ast.literal_eval(node)


def amend(checkpoint: dict[str, Any], **fields: Any) -> None:
    """The one way in which a checkpoint's record is written."""
    record = replace(ModelRecord.of(checkpoint), **fields)
    checkpoint["meta"] = record.as_meta(checkpoint.get("meta"))
