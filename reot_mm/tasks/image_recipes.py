"""What the image families share when they write a config."""

import copy
from collections.abc import Iterator
from typing import Any

from mmengine.config import Config

from reot_mm.data.image_loading import LOADING_STEPS, SETTINGS, STOCK_STEP
from reot_mm.data.survey import Scan, Survey
from reot_mm.data.wrappers import layers, source_datasets
from reot_mm.environment import require
from reot_mm.errors import BadValue
from reot_mm.runtime.config_parts import parts_of, type_name
from reot_mm.runtime.config_source import Code
from reot_mm.runtime.configs import LOADERS
from reot_mm.runtime.record import Input

# They are part of a base's recipe.
KEPT_WRAPPERS = ("RepeatDataset", "ClassBalancedDataset", "MultiImageMixDataset")


def pipeline_steps(cfg: Config) -> Iterator[Any]:
    for loader in filter(None, map(cfg.get, LOADERS)):
        yield from source_datasets(loader.dataset)[0]["pipeline"]


def resize(cfg: Config, scale: tuple[int, ...]) -> None:
    for step in pipeline_steps(cfg):
        if "scale" in step:
            step["scale"] = scale


def use_input(cfg: Config, own: Input) -> None:
    """Makes a config of ``reot init`` read photos as a trained model did."""
    if own.scale:
        resize(cfg, own.scale)
    cfg.tile = own.tile
    for step in (step for step in pipeline_steps(cfg) if type_name(step) in LOADING_STEPS):
        step.update(type="LoadImage", value_range=own.value_range)


def loads_files(pipeline: list[Any]) -> bool:
    return any(type_name(step) in LOADING_STEPS for step in pipeline)


def loading_step(dataset: dict[str, Any]) -> dict[str, Any]:
    """For new images, where a dataset's config has none since it keeps its images in memory."""
    return {"type": "LoadImage", "value_range": dataset.get("value_range")}


def use_decoder(cfg: Config, survey: Survey, scan: Scan) -> list[str]:
    """The stock step stays where it reads the data as we do: the toolkits' inferencers need it.

    A detector's dataset brings our decoder with it. Returns notes for the user.
    """
    needed = scan.value_range or (survey.unit == "images" and not scan.all_ordinary)
    for step in parts_of([cfg.get(key) for key in (*LOADERS, "custom_hooks", "tta_pipeline")]):
        if type_name(step) in LOADING_STEPS:
            kept = {key: step[key] for key in SETTINGS if key in step and key != "value_range"}
            if needed or type_name(step) != STOCK_STEP:
                step.clear()
                step.update(type="LoadImage", value_range=scan.value_range, **kept)
    if not scan.value_range:
        return []
    return [
        "In images of more than 8 bits, {} to {} become black to white.".format(*scan.value_range)
    ]


def swap_dataset(loader: Any, dataset: dict[str, Any], **settings: Any) -> None:
    """The new dataset gets the old one's pipeline, and stays inside the wrappers that repeat it."""
    old = source_datasets(loader.dataset)[0]
    dropped = (each for each in layers(loader.dataset) if type_name(each) not in KEPT_WRAPPERS)
    if own := [each for each in dropped if each is not old and "pipeline" in each]:
        raise BadValue(f"The base's {own[0]['type']} has its own pipeline. Use another base.")
    pipeline = list(old["pipeline"])
    if not loads_files(pipeline):
        pipeline.insert(0, {"type": STOCK_STEP})
    dataset = copy.deepcopy(dataset)
    source_datasets(dataset)[0].update(settings, metainfo=Code("metainfo"), pipeline=pipeline)
    inside_repeats(loader).dataset = dataset


def inside_repeats(loader: Any) -> Any:
    """The loader, or the innermost wrapper that only repeats, whose ``dataset`` is the data."""
    while type_name(loader.dataset) in KEPT_WRAPPERS:
        loader = loader.dataset
    return loader


def fit_last_batch(loader: Any, samples: int) -> None:
    """BatchNorm cannot train on a last batch of one small image; but an only batch must stay."""
    batches, rest = divmod(samples, loader.get("batch_size", 1))
    if batches and rest == 1:
        loader.drop_last = True
    elif not batches:
        loader.pop("drop_last", None)


def swap_metric(cfg: Config, split: str, metric: dict[str, Any], best_key: str) -> None:
    if cfg.get(f"{split}_evaluator"):
        cfg[f"{split}_evaluator"] = metric | {"classwise": True}
    saving = (cfg.get("default_hooks") or {}).get("checkpoint") or {}
    if saving.get("save_best"):
        saving.update(save_best=best_key, rule="greater")


def timm_probe(name: str, **options: Any) -> Any:
    """The named model with random weights, to read its sizes from."""
    require("timm", purpose="A pretrained backbone")
    import timm

    if name not in timm.list_pretrained() and not timm.models.is_model_pretrained(name):
        raise BadValue(f"timm has no pretrained model {name!r}. Name one such as resnet18.a1_in1k.")
    try:
        return timm.create_model(name, **options).eval()
    except (RuntimeError, AttributeError) as error:
        raise BadValue(
            f"{name} gives no feature maps ({error}). Choose another --backbone."
        ) from None


def normalisation(probe: Any) -> dict[str, list[float]]:
    known = probe.pretrained_cfg
    return {key: [round(255 * each, 3) for each in known[key]] for key in ("mean", "std")}
