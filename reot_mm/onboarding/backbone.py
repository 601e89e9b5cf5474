"""The settings that put a pretrained timm backbone into a config."""

from typing import Any

from reot_mm.environment import require

DEFAULT_BACKBONE = "resnet18.a1_in1k"
PYRAMID = (4, 8, 16, 32)  # the strides that an FPN takes


def backbone_settings(name: str, for_detector: bool, frozen: bool) -> tuple[dict, dict, int | None]:
    """What the model needs, what its preprocessor needs, and the only image size that it takes."""
    require("timm", purpose="A pretrained backbone")
    import timm

    if name not in timm.list_pretrained() and name not in timm.list_models(pretrained=False):
        raise ValueError(f"timm has no model {name!r}. Name one such as {DEFAULT_BACKBONE}.")
    backbone: dict[str, Any] = {"_delete_": True, "type": "PretrainedBackbone", "model_name": name}
    backbone |= {"frozen": True} if frozen else {}
    probe: Any = timm.create_model(
        name, **{"features_only": True} if for_detector else {"num_classes": 0}
    )
    known = probe.pretrained_cfg
    fixed_side = known["input_size"][-1] if known.get("fixed_input_size") else None
    normalisation = {key: [round(255 * each, 3) for each in known[key]] for key in ("mean", "std")}
    if not for_detector:
        width = getattr(probe, "head_hidden_size", probe.num_features)
        model = {"backbone": backbone, "neck": None, "head": {"in_channels": width}}
        return model, normalisation | {"to_rgb": True}, fixed_side
    strides, widths = probe.feature_info.reduction(), probe.feature_info.channels()
    if fixed_side or not set(PYRAMID) <= set(strides):
        raise ValueError(
            f"{name} has no feature pyramid for any image size. Use a ResNet or ConvNeXt."
        )
    indices = tuple(strides.index(stride) for stride in PYRAMID)
    backbone |= {"out_indices": indices, "norm_eval": True}
    model = {"backbone": backbone, "neck": {"in_channels": [widths[index] for index in indices]}}
    return model, normalisation | {"bgr_to_rgb": True}, None
