"""What the processor offers."""

import torch


def cpu_has_bf16() -> bool:
    """Say whether this CPU multiplies bfloat16 natively. Emulated, it is slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
