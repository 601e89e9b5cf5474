"""What we raise on purpose. Each message names the cause and the fix, so it needs no traceback."""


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


def message_of(error: BaseException) -> str:
    """Without the traceback that torch puts around an error from a data loader's worker."""
    text = str(error).strip()
    return text.rpartition("\n")[2].partition(": ")[2] if "DataLoader worker" in text else text
