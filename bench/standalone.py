"""The standalone suite: activation kernels in both directions, against a device copy."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

import moefuse

from .common import (
    NAMED,
    Results,
    Row,
    Settings,
    capture,
    leave_default_stream,
    measure,
    precompile,
)
from .shapes import Shape
from .workload import FORMULAS, check_result

#: Of the smallest matrix, on a GPU: 256 MiB in bf16, five times an H100's L2.
_ELEMENTS = 1 << 27
#: The reference takes one row in so many.
_SAMPLING = 13
_TOLERANCE = 2e-2
#: The activation and the interleave.
_VARIANTS = {
    "SwiGLU": ("swiglu", None),
    "SwiGLU, interleave 32": ("swiglu", 32),
    "ClampedQGeGLU, interleave 1": ("clamped_qgeglu", 1),
    "SReLU": ("srelu", None),
}


def _compute_reference(
    variant: str, x: torch.Tensor, scale: torch.Tensor, dy: torch.Tensor
) -> Results:
    (name, interleave), width = _VARIANTS[variant], dy.shape[1]
    x, scale = leaves = [
        each.detach()[::_SAMPLING].double().requires_grad_() for each in (x, scale)
    ]
    blocks = x.view(len(x), -1, x.shape[1] // width, interleave or width)
    y = FORMULAS[name](*(part.flatten(1) for part in blocks.unbind(2))) * scale[:, None]
    return y.detach(), *torch.autograd.grad(y, leaves, dy[::_SAMPLING].double())


def _prepare(
    variant: str, module: torch.nn.Module, x: torch.Tensor, scale: torch.Tensor, dy: torch.Tensor
) -> dict[str, tuple[Callable[[], object], int]]:
    """Each direction's call, once it is checked, and the bytes that it must move."""
    y, device = module(x, scale), x.device.type
    forward, [result] = capture(lambda: [module(x, scale).detach()], device)
    backward, gradients = capture(
        functools.partial(torch.autograd.grad, y, (x, scale), dy, retain_graph=True), device
    )
    for got, want in zip(
        (result, *gradients), _compute_reference(variant, x, scale, dy), strict=True
    ):
        check_result(variant, got[::_SAMPLING], want, _TOLERANCE)
    return {
        f"{variant}: forward": (forward, x.nbytes + scale.nbytes + y.nbytes),
        f"{variant}: backward": (backward, 2 * (x.nbytes + scale.nbytes) + dy.nbytes),
    }


@torch.enable_grad()
def run_standalone(shape: Shape, settings: Settings) -> Row:
    device, width = settings.device, shape.intermediate
    is_cuda = device == "cuda"
    rows = _ELEMENTS // width if is_cuda else shape.rows
    # Backward follows forward's stream, so the inputs are made there too.
    with leave_default_stream(device):
        torch.manual_seed(0)
        pair, single, dy = (
            torch.randn(rows, n, dtype=torch.bfloat16, device=device)
            for n in (2 * width, width, width)
        )
        scale = (0.25 + torch.rand(rows, device=device)).requires_grad_()
        cases = {}
        for variant, (name, interleave) in _VARIANTS.items():
            module = moefuse.nn.ScaledActivation(NAMED[name], interleave)
            cases[variant] = module, (pair if module.gated else single).detach().requires_grad_()
        with ThreadPoolExecutor() as pool:
            builds = [(module, x[:1].detach().requires_grad_()) for module, x in cases.values()]
            one = scale[:1].detach().requires_grad_()
            list(pool.map(lambda build: precompile(functools.partial(*build, one), device), builds))

        copy = functools.partial(torch.empty_like(pair).copy_, pair)
        contenders: dict[str, tuple[Callable[[], object], int]] = {"copy": (copy, 2 * pair.nbytes)}
        for variant, (module, x) in cases.items():
            contenders |= _prepare(variant, module, x, scale, dy)
        row = measure({name: call for name, (call, _) in contenders.items()}, device)
    return {**row, "rows": rows, "bytes": {name: size for name, (_, size) in contenders.items()}}
