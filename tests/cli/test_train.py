import os
import sys
from pathlib import Path

import mmdet
import pytest
from mmengine import load

from reot_mm.cli import main
from reot_mm.runtime.launch import resume_from
from tests.helpers import ROOT, free_port, logged, run, saved

TOOLS = ROOT / "tools"


def test_train_resume_and_test(detector, tmp_path):
    detector.default_hooks.q_scheduler.update(unit="iter", begin=0, end=4)
    detector.auto_scale_lr = dict(base_batch_size=4)
    config, work = saved(detector, tmp_path), Path(detector.work_dir)
    assert main(["train", config, "--auto-scale-lr"]) == 0
    assert main(["train", config, "--resume", "--cfg-options", "train_cfg.max_iters=4"]) == 0
    assert logged(work, "lam") == [0, 0.25, 0.5, 0.75]
    assert logged(work, "lr")[0] == detector.optim_wrapper.optimizer.lr / 2

    out, pictures = tmp_path / "out.pkl", tmp_path / "pictures"
    flags = ["--out", str(out), "--show-dir", str(pictures)]
    assert main(["test", config, str(work / "iter_4.pth"), *flags]) == 0
    assert len(load(out)) == len(list(pictures.glob("*.png"))) == 5


def test_box_detector_takes_test_time_augmentation(detector, tmp_path):
    detector.model.roi_head.update(mask_head=None, mask_roi_extractor=None)
    detector.val_evaluator.metric = detector.test_evaluator.metric = "bbox"
    config, out = saved(detector, tmp_path), tmp_path / "out.pkl"
    main(["train", config, "--no-validate"])
    assert (
        main(["test", config, f"{detector.work_dir}/iter_2.pth", "--tta", "--out", str(out)]) == 0
    )
    assert len(load(out)[0]["pred_instances"]["scores"]) > detector.model.test_cfg.rcnn.max_per_img


def test_first_resume_keeps_the_starting_weights(detector):
    detector.load_from = "stage_one.pth"
    resume_from(detector)
    assert (detector.load_from, detector.resume) == ("stage_one.pth", False)


def test_two_cpu_ranks_train_validate_and_score_as_one(detector, tmp_path):
    for evaluator in (detector.val_evaluator, detector.test_evaluator):
        evaluator.outfile_prefix = str(tmp_path / "results")
    detector.val_dataloader.batch_size = detector.test_dataloader.batch_size = 1
    config, checkpoint = saved(detector, tmp_path), f"{detector.work_dir}/iter_2.pth"
    exported = tmp_path / "results.segm.json"
    on_cpus = dict(PORT=free_port(), CUDA_VISIBLE_DEVICES="")
    output = run("bash", TOOLS / "dist_train.sh", config, 2, **on_cpus)
    assert "2 ranks" in output and "lvis/segm_AP" in output
    assert len(load(exported)) == 5 * 15  # five images on two ranks: the padding is dropped

    exported.unlink()
    run("bash", TOOLS / "dist_test.sh", config, checkpoint, 2, **on_cpus)
    on_two = load(exported)
    exported.unlink()
    run(sys.executable, TOOLS / "test.py", config, checkpoint, **on_cpus)
    assert load(exported) == on_two


@pytest.mark.one_stack
def test_slurm_script_starts_one_task_a_rank(detector, tmp_path):
    """Against a stand-in for srun, which sets the variables that Slurm documents."""
    srun = tmp_path / "srun"
    srun.write_text(
        "#!/usr/bin/env bash\n"
        "while [[ $1 == --* ]]; do [[ $1 == --ntasks=* ]] && tasks=${1#*=}; shift; done\n"
        "export SLURM_NTASKS=$tasks MASTER_ADDR=127.0.0.1\n"
        'SLURM_PROCID=1 SLURM_LOCALID=1 "$@" &\n'
        'SLURM_PROCID=0 SLURM_LOCALID=0 "$@" && wait $!\n'
    )
    srun.chmod(0o755)
    variables = dict(PATH=f"{tmp_path}:{os.environ['PATH']}", GPUS="2", MASTER_PORT=free_port())
    command = ("part", "job", saved(detector, tmp_path), tmp_path / "a folder", "--no-validate")
    output = run("bash", TOOLS / "slurm_train.sh", *command, CUDA_VISIBLE_DEVICES="", **variables)
    assert "2 ranks" in output and (tmp_path / "a folder/iter_2.pth").exists()


def test_the_toolkits_own_script_runs_it_with_the_stock_metric(detector, tmp_path):
    detector.val_evaluator.type = "LVISMetric"
    run(
        sys.executable,
        Path(mmdet.__file__).parent / ".mim/tools/train.py",
        saved(detector, tmp_path),
    )
    assert logged(detector.work_dir, "lam") == [1, 1]
    assert len(logged(detector.work_dir, "lvis/segm_AP")) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--auto-scale-lr"], "base_batch_size"),
        (["--launcher", "pytorch"], "needs RANK"),
        (["--loss", "reo"], "Did you mean reot?"),
        (["--loss", "reot:gamma"], "NAME:key=value"),
        (["--loss", "reot:lam=2"], "lam must be"),
        (["--loss", "softmax:begin=2"], "follows no schedule"),
    ],
)
def test_refusals_are_one_line(detector, tmp_path, capsys, monkeypatch, flags, message):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    assert main(["train", saved(detector, tmp_path), *flags]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_a_misspelt_config_name_gets_the_nearest(capsys):
    assert main(["train", "mask-rcnn_r50_fpn_reot_1x_lvis"]) == 1
    assert "mask-rcnn_r50_fpn_reot_sample1e-3_ms-1x_lvis-v1" in capsys.readouterr().err
