"""One small run of each kind of kernel, for compute-sanitizer.

    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer python -m pytest -m sanitize

Without PyTorch's cache each tensor is an allocation of its own, whose bounds the tool knows. For
the same reason these tests put no fence around results, and keep the reference off the GPU.
"""

import pytest
import reference
import torch
from cases import EVERYTHING, TILINGS, Case

import moefuse

pytestmark = [pytest.mark.gpu, pytest.mark.sanitize]

# The last group ends within a tile, at the end of the tensor.
RAGGED = Case(sizes=(1, 0, 129, 67), hidden=136, intermediate=72)
CASES = [
    RAGGED.but(b1=True, b2=True),
    RAGGED.but(interleave=1, dead_rows=70, **EVERYTHING),
    RAGGED.but(two_weights=True, dtype=torch.float16, sizes_dtype=torch.int32),
    RAGGED.but(activation="srelu", scale_dtype=torch.bfloat16, dead_rows=1),
]


def check(case, fused):
    report = moefuse.explain(moefuse.grouped_mlp, **case.make("cuda"))
    assert report.fused == fused
    reference.assert_close(report.result, case.expect(case.make("cpu")), case.sizes)


@pytest.mark.parametrize("index, tiling", list(enumerate(TILINGS)))
def test_fused(index, tiling):
    with moefuse.options(_tiling=tiling):
        check(CASES[index % len(CASES)], fused=True)


def test_unfused():
    check(RAGGED.but(interleave=3, dead_rows=3), fused=False)
    with moefuse.options(_fuse=False):
        check(RAGGED, fused=False)


@pytest.mark.parametrize("sizes", [(64, -1, 64, 64), (197,) * 4])
def test_bad_sizes(sizes):
    arguments = RAGGED.make("cuda") | {"group_sizes": torch.tensor(sizes, device="cuda")}
    y = moefuse.grouped_mlp(**arguments).cpu()
    with pytest.raises(ValueError, match="size"):
        moefuse.check_errors()
    assert not y.any()
