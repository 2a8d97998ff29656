"""The window in float64, rounded where the IR rounds. It shares no code with moefuse."""

import itertools

import torch
import torch.nn.functional as F

from moefuse import activations

TOLERANCES = {torch.bfloat16: 1e-2, torch.float16: 2e-3, torch.float32: 1e-5}
# No kernel's tile is smaller.
TILE = 64


def clamped_qgeglu(limit, alpha, offset):
    def formula(gate, up):
        gate = gate.clamp(max=limit)
        return gate * torch.sigmoid(alpha * gate) * (up.clamp(-limit, limit) + offset)

    return formula


def situglu(a, b):
    return lambda gate, up: a * (gate / a).tanh() * gate.sigmoid() * b * (up / b).tanh()


def tanh_srelu(scale):
    return lambda x: (scale * torch.tanh(x.relu() / scale)) ** 2


def gelu(x):
    return F.gelu(x, approximate="tanh")


def swiglu(gate, up):
    return F.silu(gate) * up


# The explicit parameters are ones that inputs of unit scale can feel.
GATED = {
    "swiglu": (activations.SwiGLU(), swiglu),
    "clamped_swiglu": (activations.ClampedSwiGLU(limit=0.75), clamped_qgeglu(0.75, 1, 0)),
    "clamped_qgeglu": (
        activations.ClampedQGeGLU(limit=1.25, alpha=2.5, offset=-0.5),
        clamped_qgeglu(1.25, 2.5, -0.5),
    ),
    "clamped_qgeglu_defaults": (activations.ClampedQGeGLU(), clamped_qgeglu(7, 1.702, 1)),
    "situglu": (activations.SiTUGLU(gate_beta=0.5, up_beta=1.5), situglu(0.5, 1.5)),
    "situglu_defaults": (activations.SiTUGLU(), situglu(4, 25)),
    "geglu": (activations.GeGLU(), lambda gate, up: gelu(gate) * up),
    "reglu": (activations.ReGLU(), lambda gate, up: gate.relu() * up),
}
UNARY = {
    "srelu": (activations.SReLU(), lambda x: x.relu() ** 2),
    "tanh_srelu": (activations.TanhSReLU(clamp_scale=0.75), tanh_srelu(0.75)),
    "relu": (activations.ReLU(), torch.relu),
    "gelu": (activations.GELU(), gelu),
    "silu": (activations.SiLU(), F.silu),
}
NAMED = GATED | UNARY


def split_gate_and_up(h, interleave):
    width = h.shape[1] // 2
    column = torch.arange(width, device=h.device)
    block = interleave or width
    gate = 2 * block * (column // block) + column % block
    return h[:, gate], h[:, gate + block]


def get_spans(sizes):
    return list(itertools.pairwise([0, *itertools.accumulate(sizes)]))


def grouped_mlp(
    x,
    w1,
    w2,
    group_sizes,
    *,
    activation,
    row_scale=None,
    b1=None,
    b2=None,
    interleave=None,
    dtype=None,
):
    """`activation` is a function of float64 tensors. Values round to `dtype`, by default x's."""

    def rounded(value):
        # Autograd rounds the gradient here too, as the IR does.
        return value.to(dtype or x.dtype).double()

    weights = w1 if isinstance(w1, tuple) else (w1,)
    biases = b1 if isinstance(b1, tuple) else (b1,) * len(weights)
    y = x.new_zeros(len(x), w2.shape[1], dtype=torch.float64)
    for expert, (start, end) in enumerate(get_spans(group_sizes.tolist())):
        if start == end:
            continue
        rows = x[start:end].double()
        scale = 1.0 if row_scale is None else row_scale[start:end, None].double()
        inputs = [
            rounded(rows @ w[expert].double().T + (0 if b is None else b[expert].double()))
            for w, b in zip(weights, biases, strict=True)
        ]
        if inputs[0].shape[1] != w2.shape[2]:
            inputs = split_gate_and_up(inputs[0], interleave)
        out = rounded(activation(*inputs) * scale) @ w2[expert].double().T
        y[start:end] = rounded(out if b2 is None else out + scale * b2[expert].double())
    return y


def _sum_tiles(values):
    rows, columns = values.shape
    padded = F.pad(values, (0, -columns % TILE, 0, -rows % TILE))
    return padded.unflatten(1, (-1, TILE)).unflatten(0, (-1, TILE)).sum((1, 3))


def assert_close(got, want, sizes, tolerance=None):
    """Bounds the relative error overall and in each tile of each group. Dead rows must be zero."""
    assert got.shape == want.shape
    tolerance = tolerance or TOLERANCES[got.dtype]
    # On a GPU each check waits for it, which only large tensors repay.
    device = got.device if got.numel() > 1 << 20 else "cpu"
    got, want = got.detach().to(device).double(), want.detach().to(device).double()
    assert want.isfinite().all()
    assert want.any() or not sum(sizes), "a reference of zeros proves nothing"
    bad_rows = (~got.isfinite()).any(1).nonzero().flatten().tolist()
    assert not bad_rows, f"{len(bad_rows)} rows are not finite, from {bad_rows[:8]}"
    dead_rows_are_zero = not got[sum(sizes) :].any()
    assert dead_rows_are_zero

    for expert, (start, end) in enumerate(get_spans(sizes)):
        if start < end:
            errors = _sum_tiles((got[start:end] - want[start:end]) ** 2).sqrt()
            norms = _sum_tiles(want[start:end] ** 2).sqrt()
            wrong = (errors > tolerance * norms).nonzero().tolist()
            assert not wrong, (
                f"expert {expert} (rows {start}:{end}): {len(wrong)} of {errors.numel()} tiles "
                f"are wrong, from {wrong[:8]}; the worst by {(errors / norms).max():.2e}"
            )
    error, norm = (got - want).norm().item(), want.norm().item()
    assert error <= tolerance * norm


def assert_gradient_close(name, got, want, sizes, dtype):
    """`name` is the argument's, and `dtype` the one that the window computes in."""
    tolerance = 2 * max(TOLERANCES[dtype], TOLERANCES[got.dtype])
    assert got.shape == want.shape, name
    try:
        if name == "x":
            assert_close(got, want, sizes, tolerance)
        elif name == "row_scale":
            _assert_sums_close(got.cpu().double(), want.cpu(), sum(sizes), tolerance)
        else:
            # Each expert's gradient is a group of its own. An empty one's must be exactly zero.
            height = got[0].numel() // got.shape[-1]
            flat = got.flatten(0, -2), want.flatten(0, -2)
            assert_close(*flat, [height * bool(sum(sizes))] * len(sizes), tolerance)
    except AssertionError as error:
        raise AssertionError(f"the gradient of {name}: {error}") from error


def _assert_sums_close(got, want, live, tolerance):
    """One sum may cancel, so its error is measured against the typical size too."""
    dead_rows_are_zero = not got[live:].any()
    assert dead_rows_are_zero
    typical = want.norm() / max(live, 1) ** 0.5
    assert typical > 0 or not live, "a reference of zeros proves nothing"
    wrong = (~((got - want).abs() <= tolerance * (want.abs() + typical))).nonzero().flatten()
    assert not len(wrong), f"{len(wrong)} rows are wrong, from {wrong[:8].tolist()}"
    assert (got - want).norm() <= tolerance * want.norm()
