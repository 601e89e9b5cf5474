"""What this Python environment can run, and how to fix what it cannot."""

import importlib
import io
import platform
import re
import tempfile
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from .errors import MissingPackage
from .patches import import_ogb
from .version import __version__

MOLECULE_LIBRARIES = ("torch_geometric", "rdkit", "ogb")
DETECTION = ("torch", "torchvision", "mmengine", "mmcv.ops", "mmdet.models")
# Each job with the modules that it imports, in the order in which to install them.
JOBS = {
    "detection, and reot demo": (*DETECTION, "hotcoco"),
    "LVIS datasets": (*DETECTION, "lvis"),
    "image classification": ("torch", "mmengine", "mmcv", "mmpretrain.models", "torchvision"),
    "molecules": ("torch", "mmengine", *MOLECULE_LIBRARIES),
    "mmdet:: and mmpretrain:: base configs": ("mmengine", "config bases"),
    "loading checkpoints": ("torch", "mmengine", "own checkpoints"),
    "pretrained timm backbones": ("torch", "mmengine", "timm"),
}
SAFE_LOAD_FIX = (
    "pip uninstall -y mmengine && pip install onedl-mmengine (or pip install 'torch<2.6'; or, for "
    "checkpoints that you trust, set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1)"
)
OFFICIAL_FIXES = {
    "own checkpoints": SAFE_LOAD_FIX,
    "torch": "pip install torch torchvision",
    "mmengine": "pip install mmengine",
    "mmcv": "pip install 'mmcv-lite>=2.0.0,<2.2.0'",
    "mmcv.ops": "pip uninstall -y mmcv-lite mmcv && pip install 'mmcv-lite>=2.0.0,<2.2.0' (or "
    "`mim install mmcv==2.1.0`, with every compiled operator)",
    "mmdet": "pip install mmdet==3.3.0",
    "mmpretrain": "pip install mmpretrain==1.2.0",
    "cv2": "pip install --force-reinstall --no-deps 'opencv-python-headless<4.13'",
    "hotcoco": "pip install 'hotcoco>=1.3,<2'",
    "config bases": "pip install 'setuptools<81'",
}
ONEDL_FIXES = OFFICIAL_FIXES | {
    "mmengine": "pip install onedl-mmengine",
    "mmcv": "pip install onedl-mmcv",
    "mmcv.ops": "pip install --force-reinstall --no-deps --no-cache-dir onedl-mmcv",
    "mmdet": "pip install onedl-mmdetection",
    "mmpretrain": "pip install onedl-mmpretrain",
}


@dataclass(frozen=True)
class Fault:
    cause: str
    fix: str


def stack() -> str:
    """``'onedl'`` where one of the forks is installed, else ``'official'``."""
    names = (each.metadata["Name"] or "" for each in metadata.distributions())
    return "onedl" if any(re.match("onedl[-_]mm", name) for name in names) else "official"


@cache  # a second import of a broken package can fail differently, or half succeed
def find_fault(module: str) -> Fault | None:
    """Why ``module`` cannot be used, or None. Probes by import: distributions' names differ."""
    try:
        if module == "config bases":
            from mmengine.utils import get_installed_path

            get_installed_path("numpy")  # how mmengine finds a package; some need pkg_resources
        elif module == "own checkpoints":
            _load_a_checkpoint()
        elif module == "ogb":
            import_ogb()
        else:
            importlib.import_module(module)
    # The toolkits refuse each other's versions by assert, and broken binaries raise anything.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        return Fault(f"{module}: {type(error).__name__}: {cause}", _fix(module, error))
    return None


def _load_a_checkpoint() -> None:
    """From 2.6 torch refuses the objects that mmengine stores, unless mmengine allows them."""
    import torch
    from mmengine.logging import HistoryBuffer
    from mmengine.runner import CheckpointLoader

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        torch.save({"message_hub": HistoryBuffer([1.0], [1])}, path := f"{folder}/probe.pth")
        CheckpointLoader.load_checkpoint(path, logger="silent")


def job_faults(job: str) -> list[Fault]:
    """One fault for each fix: a missing package also breaks those that import it."""
    by_fix: dict[str, Fault] = {}
    for fault in filter(None, map(find_fault, JOBS[job])):
        by_fix.setdefault(fault.fix, fault)
    return list(by_fix.values())


def require(*modules: str, purpose: str) -> None:
    if fault := next(filter(None, map(find_fault, modules)), None):
        raise MissingPackage(f"{purpose} needs {fault.cause}. Fix: {fault.fix}")


def _fix(module: str, error: Exception) -> str:
    fixes = ONEDL_FIXES if stack() == "onedl" else OFFICIAL_FIXES
    if re.match("lib(GL|glib|gthread|xcb)", str(error)):
        return fixes["cv2"]
    if re.match("MMCV==.* incompatible", str(error)):
        return fixes["mmcv.ops"]
    missing = (error.name or "") if isinstance(error, ModuleNotFoundError) else ""
    if module in fixes and (not missing or module.startswith(missing)):
        return fixes[module]
    package = "config bases" if missing == "pkg_resources" else missing or module
    package = package.partition(".")[0]
    return fixes.get(package, f"pip install {package}")


def describe_machine() -> dict[str, str | int]:
    """The hardware and versions behind a figure."""
    import mmengine
    import torch
    from mmengine.device import get_device

    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    processor = named[1] if named else platform.processor()
    return {
        "device": torch.cuda.get_device_name() if get_device() == "cuda" else processor,
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
        "mmengine": mmengine.__version__,
        "reot_mm": __version__,
    }
