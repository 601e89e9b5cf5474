"""Says in words why a pretrained model could not be fetched."""

from collections.abc import Iterator
from contextlib import contextmanager

from reot_mm.errors import FileFault, is_out_of_memory


@contextmanager
def downloading(name: str, fix: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each version of the hub's client has its own HTTP library's errors
        if is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise FileFault(f"Could not get the pretrained weights of {name}: {cause} {fix}") from None
