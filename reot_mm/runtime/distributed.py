"""Lets several ranks run on CPUs. mmengine's own launchers assume an accelerator."""

import atexit
import os
import socket
import subprocess
import time
from datetime import timedelta

import torch.distributed
from mmengine.config import Config
from mmengine.device import get_device

from reot_mm.errors import BadValue

PATIENCE = 7200  # seconds: the others wait while the first rank reads every image
# Each launcher's names for RANK, WORLD_SIZE and LOCAL_RANK.
RANK_VARIABLES = {
    "pytorch": ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    "slurm": ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
    "mpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
}


def prepare_ranks(cfg: Config) -> None:
    """On CPUs, join the ranks with gloo. On GPUs the Runner joins them, with NCCL."""
    launcher = cfg.get("launcher", "none")
    if launcher == "none":
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ:
            raise BadValue(
                "This process is one of several ranks, and each would train alone into the same "
                "folder. Add --launcher pytorch."
            )
        return
    if missing := [name for name in RANK_VARIABLES[launcher][:2] if name not in os.environ]:
        raise BadValue(
            f"--launcher {launcher} needs {missing[0]}, which that launcher sets. Start the job "
            "with tools/dist_train.sh or tools/slurm_train.sh, or leave out --launcher."
        )
    # mmengine's MPI launcher leaves it unset, and the Runner picks each rank's GPU by it.
    os.environ.setdefault("LOCAL_RANK", os.environ.get(RANK_VARIABLES[launcher][2], "0"))
    settings = {"backend": "nccl", "timeout": PATIENCE} | cfg.get("env_cfg", {}).get("dist_cfg", {})
    cfg.merge_from_dict({"env_cfg.dist_cfg": settings})
    if get_device() != "cpu":
        return

    for ours, theirs in zip(RANK_VARIABLES["pytorch"], RANK_VARIABLES[launcher], strict=True):
        os.environ[ours] = os.environ.get(theirs, "0")
    os.environ.setdefault("MASTER_PORT", str(settings.get("port", 29500)))
    if launcher == "slurm" and "MASTER_ADDR" not in os.environ:
        command = ["scontrol", "show", "hostname", os.environ["SLURM_NODELIST"]]
        os.environ["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]
    if not torch.distributed.is_initialized():
        timeout = timedelta(seconds=settings["timeout"])
        torch.distributed.init_process_group("gloo", timeout=timeout)
        atexit.register(let_gloo_finish)
    # A wrapper config of any kind drops the Runner's own settings, so they are repeated here.
    default_wrapper = {
        "broadcast_buffers": False,
        "find_unused_parameters": cfg.get("find_unused_parameters", False),
    }
    cfg.model_wrapper_cfg = {
        **(cfg.get("model_wrapper_cfg") or default_wrapper),
        "device_ids": None,
    }


def let_gloo_finish() -> None:
    """A gloo thread that frees its last tensor while Python shuts down aborts the process.

    Destroying the group does not wait for those threads, since torch keeps references to it.
    """
    time.sleep(0.5)


def torchrun(ranks: int) -> list[str]:
    """Python's arguments to start ranks on this machine, at a port that no other run has."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master_addr=127.0.0.1", f"--master_port={probe.getsockname()[1]}"]
    return ["-m", "torch.distributed.run", f"--nproc_per_node={ranks}", *address]
