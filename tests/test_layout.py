import ast
import re
import shutil
import sys
import zipfile

import pytest
import yaml

from reot_mm.runtime.configs import shipped_configs
from tests.helpers import ROOT, run

LAYERS = "core, data, losses metrics, runtime, features, tasks, workflows, reports, api, cli"
LAYER_OF = {folder: level for level, row in enumerate(LAYERS.split(",")) for folder in row.split()}
TOOLKITS = {"mmcv", "mmdet", "mmpretrain", "torch_geometric"}


def imports_of(path):
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            module = [*start, *filter(None, (node.module or "").split("."))]
            yield from ([*module, alias.name] for alias in node.names)


@pytest.mark.parametrize(
    "folder", sorted(p.parent.name for p in ROOT.glob("reot_mm/*/__init__.py"))
)
def test_imports_point_one_way(folder):
    found = [
        each for path in (ROOT / "reot_mm" / folder).rglob("*.py") for each in imports_of(path)
    ]
    ours = {each[1] for each in found if each[0] == "reot_mm" and each[1:]} - {folder}
    theirs = {each[0] for each in found} - {"reot_mm"} - sys.stdlib_module_names
    assert [name for name in ours if LAYER_OF.get(name, -1) >= LAYER_OF[folder]] == []
    if folder == "core":
        assert theirs <= {"torch", "numpy", "scipy"} and ours <= {"errors"}
    if folder in ("data", "losses", "runtime", "features"):
        assert not theirs & TOOLKITS


def test_the_model_index_lists_every_config():
    models = yaml.safe_load((ROOT / "configs/metafile.yml").read_text())["Models"]
    assert {each["Name"]: ROOT / each["Config"] for each in models} == shipped_configs()


@pytest.mark.one_stack
def test_a_wheel_carries_the_configs_tools_and_index(tmp_path):
    leftovers = shutil.ignore_patterns(".*", "data", "work_dirs", "build", "*.egg-info", "tests")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=leftovers)
    build = f"from setuptools import build_meta; build_meta.build_wheel({str(tmp_path)!r})"
    run(sys.executable, "-c", build, cwd=source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    for name in (
        ".mim/tools/dist_train.sh",
        ".mim/model-index.yml",
        "reports/page.html",
        "py.typed",
    ):
        assert (site / "reot_mm" / name).is_file()
    code = (
        "from reot_mm.runtime.configs import *; "
        "print(path := find_config('gcn_reot_ogbg-molbace'), load_config(path).model.type)"
    )
    output = run(sys.executable, "-c", code, cwd=tmp_path, PYTHONPATH=str(site))
    assert re.search(rf"{re.escape(str(site))}.reot_mm..mim.* MoleculeClassifier", output)
