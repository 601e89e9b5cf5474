"""When a class is rare, common or frequent."""

# LVIS's borders: of the training photos that a class is in, or of its training objects.
RARE_UP_TO, COMMON_UP_TO = 10, 100
# The long-tail literature's borders for classifiers, in training samples.
FEW_SHOT_BELOW, MANY_SHOT_ABOVE = 20, 100


def rare_limit(unit: str) -> int:
    """The most training photos of a rare class of objects; or samples, of any other class."""
    return RARE_UP_TO if unit == "objects" else FEW_SHOT_BELOW - 1


def frequency_group(count: float, rare: float = RARE_UP_TO, common: float = COMMON_UP_TO) -> str:
    """As LVIS spells it."""
    return "r" if count <= rare else "c" if count <= common else "f"
