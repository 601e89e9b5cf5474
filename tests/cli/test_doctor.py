import pytest

from reot_mm.cli import main
from reot_mm.environment import JOBS, stack
from tests.helpers import python_without

DOCTOR = "from reot_mm.cli import main; print('status', main(['doctor']))"


def test_this_environment_runs_every_job(capsys):
    assert main(["doctor"]) == 0
    assert capsys.readouterr().out.count("\nyes  ") == len(JOBS)


def test_a_missing_package_gets_its_own_fix():
    report = python_without(["lvis"], DOCTOR)
    assert "NO   LVIS datasets" in report and "fix: pip install lvis" in report
    assert "yes  detection" in report


def test_starts_without_torch_or_mmengine():
    report = python_without(["torch", "mmengine"], DOCTOR)
    assert "fix: pip install torch" in report and "status 1" in report


@pytest.mark.one_stack
def test_train_proves_this_installation(capsys):
    assert main(["doctor", "--train"]) == 0
    said = capsys.readouterr().out
    assert said.count("trains, validates and resumes") == said.count("on two ranks") == 2


@pytest.mark.skipif(stack() == "onedl", reason="the fork allows its own objects")
def test_an_mmengine_that_cannot_load_its_checkpoints_gets_a_fix():
    """Official mmengine calls torch.load without weights_only, which torch 2.6 turns on."""
    strict = (
        "import torch; load = torch.load; torch.load = lambda f, **_: load(f, weights_only=True); "
    )
    report = python_without([], strict + DOCTOR)
    assert "NO   loading checkpoints" in report and "pip install onedl-mmengine" in report
