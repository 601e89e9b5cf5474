"""Starts a config from a trained detector."""

import copy
from pathlib import Path

from mmengine import fileio
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope
from mmengine.utils import get_installed_path

from reot_mm.data.survey import existing
from reot_mm.errors import BadValue
from reot_mm.runtime.checkpoints import load_weights, read_checkpoint


def start_from_weights(cfg: Config, wider: Config, weights: str, base: str | None) -> str:
    """Checks now that they fit, since mmengine would train on whatever it could load.

    ``wider`` has one class more, which shows the layers whose size follows the classes.
    """
    if weights == "published":
        weights = published_weights(base)
    elif "://" not in weights:
        weights = str(existing(Path(weights)))
    if cfg.model.backbone.get("init_cfg"):
        cfg.model.backbone.init_cfg = None  # no need to download what is about to be replaced
    checkpoint = read_checkpoint(weights)
    with DefaultScope.overwrite_default_scope("mmdet"):
        others = MODELS.build(wider.model).state_dict()
        model = MODELS.build(copy.deepcopy(cfg.model))  # DETR's head edits its config
    sized = (key for key, each in model.state_dict().items() if each.shape != others[key].shape)
    losses = (name for name, _ in model.named_modules() if name.endswith(".loss_cls"))
    resizable = tuple(f"{name}." for name in (*(key.rpartition(".")[0] for key in sized), *losses))
    try:
        reset = load_weights(model, checkpoint, weights, resizable=resizable)
    except BadValue as error:
        fault = str(error).rpartition(". Give")[0]
        raise BadValue(f"{fault}. Give the config that trained it as --base.") from None
    cfg.load_from = weights
    fresh = f"; these layers start anew for your classes: {', '.join(reset)}" if reset else ""
    return f"Training starts from {weights}{fresh}."


def published_weights(base: str | None) -> str:
    """The URL that the model zoo lists for a config, in the ``metafile.yml`` beside it."""
    package, _, inner = (base or "").rpartition("::")
    path = Path(get_installed_path(package), ".mim/configs", inner) if package else Path(inner)
    index = path.parent / "metafile.yml"
    for model in fileio.load(index).get("Models", ()) if index.is_file() else ():
        if Path(model.get("Config", "")).name == path.name and model.get("Weights"):
            return model["Weights"]
    raise BadValue(
        "--weights published needs a --base that the model zoo lists with weights, such as "
        "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py. Otherwise give a file or a URL."
    )
