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
