"""Fetches a SigLIP model in open_clip's layout, and turns phrases into vectors with it."""

import json
import re
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from reot_mm.checks import tell
from reot_mm.environment import require
from reot_mm.errors import BadValue, FileFault

from .downloads import downloading
from .names import SIGLIP2

CONFIG, WEIGHTS, TOKENIZER = (
    "open_clip_config.json",
    "open_clip_model.safetensors",
    "tokenizer.json",
)
IMAGE_HALF, TEXT_HALF = "visual.trunk.", "text."
PHRASES_AT_ONCE = 32
PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}]")


def model_file(source: str, name: str) -> Path:
    """From a local folder, or else from Hugging Face's cache, which it fills."""
    if Path(source).is_dir() or Path(source).is_absolute() or source.count("/") != 1:
        if not (path := Path(source, name)).is_file():
            raise FileFault(
                f"{path} is missing. An encoder is a name on Hugging Face, or a folder with "
                f"{CONFIG}, {WEIGHTS} and {TOKENIZER}."
            )
        return path
    import huggingface_hub as hub

    if isinstance(cached := hub.try_to_load_from_cache(source, name), str):
        return Path(cached)
    with downloading(source, "Without a network, give --encoder a folder with its files, or none."):
        size = hub.get_hf_file_metadata(hub.hf_hub_url(source, name)).size or 0
        if size >= 1e6:
            tell(f"Downloading {name} of {source}, once: {size / 1e6:,.0f} MB.")
        return Path(hub.hf_hub_download(source, name))


def encoder_setting(source: str) -> str | dict[str, Any] | None:
    """What a config says for ``--encoder``, so that a trained model is built without its files."""
    if source in ("none", SIGLIP2):
        return None if source == "none" else source
    source = str(Path(source).resolve()) if Path(source).is_dir() else source
    vision = _settings(source)["vision_cfg"]
    architecture, side = vision["timm_model_name"], vision["image_size"]
    return {"source": source, "architecture": architecture, "side": side}


def awaits_download(setting: str | dict[str, Any] | None) -> bool:
    """Whether it is the default encoder, and not on this machine yet."""
    from huggingface_hub import try_to_load_from_cache

    return setting == SIGLIP2 and not isinstance(try_to_load_from_cache(SIGLIP2, WEIGHTS), str)


def _settings(source: str) -> dict[str, Any]:
    path = model_file(source, CONFIG)
    try:
        settings = json.loads(path.read_bytes())["model_cfg"]
        pools = settings["vision_cfg"]["timm_pool"], settings["text_cfg"]["pool_type"]
        if pools == ("map", "last"):
            return settings
    except (ValueError, KeyError, TypeError):
        pass
    raise BadValue(f"{path} does not describe a SigLIP model. Give another --encoder.")


def _half(source: str, prefix: str) -> dict[str, Tensor]:
    from safetensors import SafetensorError, safe_open

    path = model_file(source, WEIGHTS)
    try:
        with safe_open(path, "pt") as file:
            own = filter(lambda key: key.startswith(prefix), file.keys())
            return {key.removeprefix(prefix): file.get_tensor(key).float() for key in own}
    except SafetensorError as error:
        raise FileFault(f"{path} is damaged ({error}). Delete it, and get it again.") from None


def image_weights(source: str) -> dict[str, Tensor]:
    return _half(source, IMAGE_HALF)


def plain_phrase(text: str) -> str:
    """As SigLIP's training texts were: in lower case, and without punctuation."""
    spaced = re.sub(r"[_/]|(?<=[a-z])(?=[A-Z])", " ", text)
    return " ".join(PUNCTUATION.sub("", spaced).lower().split())


@torch.no_grad()
def read_phrases(source: str, phrases: Sequence[str]) -> Tensor:
    """``[N, D]``, of length 1."""
    require("open_clip", "tokenizers", purpose="Reading the classes' names")
    from open_clip import CustomTextCLIP
    from tokenizers import Tokenizer

    with torch.device("meta"):  # filling it with random numbers takes longer than loading it
        network = CustomTextCLIP(**_without_flags(_settings(source))).text
    network.load_state_dict(_half(source, TEXT_HALF), assign=True)
    tokenizer = Tokenizer.from_file(str(model_file(source, TOKENIZER)))
    tokenizer.enable_truncation(network.context_length)
    tokenizer.enable_padding(length=network.context_length)  # the last place is what it pools
    tokens = torch.tensor([tokenizer.encode(each).ids for each in phrases])
    return F.normalize(torch.cat(list(map(network.eval(), tokens.split(PHRASES_AT_ONCE)))))


def _without_flags(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key != "custom_text"}
