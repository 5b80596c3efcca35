"""Find out whether this process can use its GPU. torch also counts GPUs that it cannot use."""

import warnings
from functools import cache

REMEDY = (
    "Check with nvidia-smi that the driver is new enough for torch's CUDA build, that this build "
    "supports the card, and that no other process holds it in exclusive mode. Or use --device cpu."
)


def gpu_problem() -> str | None:
    """Return the error that a small kernel gives on the GPU, or None if it runs."""
    try:
        _run_kernel()
    except Exception as error:  # torch raises several kinds, AssertionError among them
        return str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__
    return None


@cache
def _run_kernel() -> None:
    import torch

    with warnings.catch_warnings(action="ignore"):  # they repeat the error, once for each worker
        ones = torch.ones(8, 8, device="cuda")
        if (ones @ ones).sum().item() != 8**3:
            raise RuntimeError("a matrix product gave a wrong result")
