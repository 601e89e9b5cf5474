import re
import subprocess
import sys

import mmdet.registry
import mmdet.utils
import mmengine.registry
import mmpretrain.registry
import mmpretrain.utils

from reot_mm.cli import COMMANDS
from tests.helpers import ROOT, python_without, run


def test_importing_the_plugin_imports_no_toolkit_and_leaves_logging_alone():
    heavy = {"mmdet", "mmpretrain", "mmcv", "lvis", "matplotlib.pyplot"}
    code = (
        f"import reot_mm, sys, logging; print(sys.modules.keys() & {heavy}, logging.root.handlers)"
    )
    assert run(sys.executable, "-c", code).strip() == "set() []"


def test_a_registry_gives_a_lazy_parts_class():
    from reot_mm.metrics.lvis_metric import FastLVISMetric

    assert mmdet.registry.METRICS.get("FastLVISMetric") is FastLVISMetric


def test_device_cpu_overrides_the_one_that_mmengine_found():
    code = (
        "import mmengine.device as d; d.utils.DEVICE = 'mps'; from reot_mm.cli import main; "
        "main(['doctor', '--device', 'cpu']); print(d.get_device())"
    )
    assert run(sys.executable, "-c", code).endswith("\ncpu\n")


def test_a_part_whose_toolkit_is_missing_says_what_to_install():
    code = (
        "import reot_mm, mmengine\n"
        "try: mmengine.METRICS.build(dict(type='FastLVISMetric'))\n"
        "except ImportError as error: print(error)"
    )
    message = python_without(["mmdet"], code)
    assert "FastLVISMetric needs mmdet" in message and "pip install" in message


def test_core_needs_no_mmengine():
    code = "from reot_mm.core import class_shares; print(class_shares([3, 1]).tolist())"
    assert python_without(["mmengine"], code).strip() == "[0.75, 0.25]"


def test_no_toolkit_shadows_a_registered_name():
    mmdet.utils.register_all_modules(init_default_scope=False)
    mmpretrain.utils.register_all_modules(init_default_scope=False)
    ours = [
        (kind, name)
        for kind in ("MODELS", "HOOKS", "METRICS", "DATASETS", "DATA_SAMPLERS", "TRANSFORMS")
        for name, part in getattr(mmengine.registry, kind).module_dict.items()
        if part.__module__.startswith("reot_mm")
    ]
    assert {"REOTLoss", "QSchedulerHook", "FastLVISMetric"} <= {name for _, name in ours}
    for toolkit in (mmdet.registry, mmpretrain.registry):
        assert [name for kind, name in ours if name in getattr(toolkit, kind).module_dict] == []


def test_the_example_draws_its_figure(tmp_path):
    run(
        sys.executable,
        "-Werror::RuntimeWarning",
        ROOT / "examples/transport_plans.py",
        cwd=tmp_path,
    )
    assert (tmp_path / "transport_plans.png").stat().st_size > 20_000


def test_help_and_a_refused_flag_do_not_wait_for_torch():
    for words in ([name, "--help"] for name in COMMANDS):
        command = [sys.executable, "-X", "importtime", "-m", "reot_mm", *words]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0 and "reot_mm.errors" in done.stderr
        assert not re.search(r"\b(torch|numpy|mmengine)$", done.stderr, re.M)
    done = subprocess.run([*command[:-1], "--no-such-flag"], capture_output=True, text=True)
    assert done.returncode == 2 and not re.search(r"\btorch$", done.stderr, re.M)
