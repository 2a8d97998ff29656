"""The programs that this process has compiled."""

import functools
from collections.abc import Callable

import torch

from ._capi import Program
from ._options import Flags
from ._signature import Signature


def find_target(device: torch.device) -> str:
    if device.type == "cpu":
        return "cpu"
    if device.type != "cuda":
        raise ValueError(f"x must be on the CPU or a CUDA device, but is on {device}")
    major, minor = torch.cuda.get_device_capability(device)
    # From Hopper on, the "a" targets have the instructions that are specific to one architecture.
    return f"sm_{major}{minor}{'a' if major >= 9 else ''}"


@functools.cache
def get_program(
    build_ir: Callable[[Signature], str], signature: Signature, target: str, flags: Flags
) -> Program:
    words = " ".join(f"{name}={value}" for name, value in (("target", target), *flags))
    return Program(build_ir(signature), words)
