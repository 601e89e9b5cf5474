"""What a config says of its classes in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reot_mm.checks import check_choice
from reot_mm.errors import BadValue

SIGLIP2 = "timm/ViT-B-16-SigLIP2"
SIGLIP2_NETWORK, SIGLIP2_SIDE, SIGLIP2_WIDTH = "vit_base_patch16_siglip_224", 224, 768


@dataclass(frozen=True)
class Names:
    """The settings under ``names``. They act only when prototypes are fitted.

    Args:
        about: What all the classes are, such as ``"a plant leaf"``.
        phrases: For some classes, what to read in the place of the name: one phrase or several.
        synonyms: A COCO or LVIS file whose categories list ``synonyms``, to read for the others.
        added: The classes without photos that are to be known by their names alone.
        evidence: ``"examples"`` reads no names, and ``"names"`` uses no examples.
    """

    about: str = ""
    phrases: Mapping[str, str | Sequence[str]] | None = None
    synonyms: str | None = None
    added: Sequence[str] = ()
    evidence: str = "both"

    def __post_init__(self) -> None:
        check_choice("evidence", self.evidence, ("both", "examples", "names"))
        if not isinstance(self.about, str):
            raise BadValue(f"about must be a text, got {self.about!r}.")
        if isinstance(self.added, str):
            raise BadValue(f"added must be a list of names, such as [{self.added!r}].")
        if not isinstance(self.phrases or {}, Mapping):
            raise BadValue(f"phrases must map classes to their phrases, got {self.phrases!r}.")
        for name, own in (self.phrases or {}).items():
            listed = own if isinstance(own, list | tuple) else [own]
            if not (listed and all(isinstance(each, str) and each.strip() for each in listed)):
                raise BadValue(f"The phrases of {name!r} must be one text or several, got {own!r}.")
