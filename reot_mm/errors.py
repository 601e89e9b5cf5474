"""What we raise on purpose. Each message names the cause and the fix, so it needs no traceback."""

import re


class Refusal(Exception):
    """The base of every error of ours. Each kind is also the built-in error that fits it."""


class BadValue(Refusal, ValueError): ...


class BadType(Refusal, TypeError): ...


class BadState(Refusal, RuntimeError): ...


class Diverged(Refusal, FloatingPointError): ...


class MissingPackage(Refusal, ImportError): ...


class FileFault(Refusal, OSError): ...


class MissingFile(Refusal, FileNotFoundError): ...


class ExistingFile(Refusal, FileExistsError): ...


def is_out_of_memory(error: BaseException) -> bool:
    """torch tells that by its message alone, on every device but CUDA."""
    said = re.search("out of memory|can't allocate memory|not enough memory", str(error))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(said))


def message_of(error: BaseException) -> str:
    """Without the traceback that torch puts around an error from a data loader's worker."""
    text = str(error).strip()
    if is_out_of_memory(error):
        return f"Out of memory. Lower the batch size or the image size. {text[:200]}"
    return text.rpartition("\n")[2].partition(": ")[2] if "DataLoader worker" in text else text
