"""A machine's software, its device and its file locks."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from wsimil.cluster import allocation
from wsimil.diagnostics.checks import Check, verdict
from wsimil.files.locks import Timeout, file_lock

_PACKAGES = ("wsimil", "torch", "timm", "openvino", "openslide-bin", "distributed", "zarr")


def software() -> str:
    """Return the versions that a bug report needs."""
    parts = [f"{platform.system()} {platform.machine()}", f"Python {platform.python_version()}"]
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            parts.append(f"{package} {version(package)}")
    return ", ".join(parts) + "."


def describe_device(device: str, *, cores: int, memory: int, wants_gpu: bool) -> Check:
    """Describe a worker's device. A GPU has already run a kernel by now."""
    import torch

    resources = f"Cores: {cores}. Memory: {memory / 2**30:.0f} GiB."
    if device == "cuda":
        free, total = torch.cuda.mem_get_info()
        detail = (
            f"{torch.cuda.get_device_name()}, {free / 2**30:.0f} of {total / 2**30:.0f} GiB free, "
            f"CUDA {torch.version.cuda}. {resources}"
        )
        return Check(name="device", status="ok", detail=detail)
    detail = f"CPU. {resources}"
    if wants_gpu and allocation.has_driver():
        cause = (
            "torch sees no GPU. Check nvidia-smi, CUDA_VISIBLE_DEVICES and the job's resources."
            if torch.version.cuda
            else "this torch was built without CUDA. To use a GPU, install a CUDA build."
        )
        detail += f" NVIDIA's driver is installed, but {cause}"
    return Check(name="device", status="note", detail=detail)


def check_lock_is_respected(path: Path) -> Check:
    """On a worker, try to take a lock that the command's own process holds."""
    if not path.exists():
        detail = "The worker cannot see the output folder. Choose one on a shared file system."
        return Check(name="locks", status="failed", detail=detail)
    try:
        with file_lock(path, timeout=0):
            detail, respected = "The worker took a lock that another process holds.", False
    except Timeout:
        detail, respected = "The worker sees the output folder, and respects a lock in it.", True
    remedy = (
        "Two runs could write one slide at once. Use another file system, or ask your "
        "administrator to mount this one with `flock`, not `localflock` or `nolock`."
    )
    return verdict("locks", detail, passed=respected, remedy=remedy)
