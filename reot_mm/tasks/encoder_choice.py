"""Chooses the vision-language model of a default recipe."""

from typing import Any, NamedTuple

from reot_mm.errors import BadValue
from reot_mm.features.language import awaits_download, encoder_setting
from reot_mm.features.names import SIGLIP2, SIGLIP2_NETWORK, SIGLIP2_SIDE, SIGLIP2_WIDTH

from .cost import duration, encoder_is_worth_it, operations
from .recipe import Recipe


class EncoderChoice(NamedTuple):
    setting: str | dict[str, Any] | None
    notes: list[str]

    @property
    def width(self) -> int:
        """Of its vectors."""
        if isinstance(self.setting, dict):
            import timm

            return int(timm.create_model(self.setting["architecture"]).num_features)  # type: ignore[arg-type]
        return SIGLIP2_WIDTH if self.setting else 0

    @property
    def work(self) -> float:
        """For one picture."""
        if isinstance(self.setting, dict):
            return operations(self.setting["architecture"], self.setting["side"] ** 2)
        return operations(SIGLIP2_NETWORK, SIGLIP2_SIDE**2) if self.setting else 0


def choose_encoder(recipe: Recipe, pictures: int, earlier: Any) -> EncoderChoice:
    """Args:
    pictures: How many it would have to read.
    earlier: The settings that hold the ``encoder`` of the model that it goes on from.
    """
    options = recipe.options
    if (
        earlier is not None
        and not options.encoder
        and (earlier.get("encoder") or not options.names)
    ):
        return EncoderChoice(earlier.get("encoder"), [])
    if options.encoder == "none" and (options.about or recipe.names.get("added")):
        raise BadValue("--about and --add-class need an encoder. Leave out --encoder none.")
    if options.backbone and not (options.encoder or options.names):
        return EncoderChoice(None, [])
    choice = EncoderChoice(encoder_setting(options.encoder or SIGLIP2), [])
    if not (options.encoder or options.names or encoder_is_worth_it(recipe.survey, pictures)):
        note = (
            "The classes' names are not read, since the images are many and grey. --encoder "
            f"{SIGLIP2} would read them, and add {duration(pictures * choice.work)}."
        )
        return EncoderChoice(None, [note])
    if choice.setting:
        download = ", a download of 1.5 GB," if awaits_download(choice.setting) else ""
        choice.notes.append(
            f"The encoder {options.encoder or SIGLIP2}{download} reads the pictures and the "
            "classes' names. --encoder none is faster, and worse at rare classes."
        )
    return choice


def refuse_names(recipe: Recipe, why: str) -> None:
    if recipe.options.asks_for_names:
        raise BadValue(f"--about, --add-class and --encoder are {why}")
