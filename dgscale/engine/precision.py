"""Number formats, and the device settings that go with them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from dgscale.config import Precision
from dgscale.errors import DgscaleError

HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def resolve_precision(precision: Precision, device: torch.device) -> Literal["fp32", "bf16", "fp16", "fp64"]:
    on_gpu = device.type == "cuda"
    has_bf16 = not on_gpu or torch.cuda.is_bf16_supported(including_emulation=False)
    if precision == "auto":
        return "fp32" if not on_gpu else "bf16" if has_bf16 else "fp16"
    if precision == "bf16" and not has_bf16:
        raise DgscaleError(f"{torch.cuda.get_device_name(device)} has no bf16. Pass --precision fp16.")
    return precision


def autocast(precision: str, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, HALF_TYPES.get(precision), enabled=precision in HALF_TYPES)


def weight_type(precision: str) -> torch.dtype:
    return torch.float64 if precision == "fp64" else torch.float32


@contextmanager
def cuda_math(tf32: bool, autotune: bool) -> Iterator[None]:
    """Whether fp32 products may use TF32, and whether cuDNN searches for the fastest kernel for each new shape."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark
    matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = tf32, tf32, autotune
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = before
