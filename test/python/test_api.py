"""Errors, options, explain and the package itself."""

import threading

import pytest
import torch
from cases import ROOT, Case, run_python

import moefuse
from moefuse import activations

CASE = Case(sizes=(2, 3, 0, 1), hidden=16, intermediate=8, b1=True, b2=True)
AWKWARD = Case(interleave=24, intermediate=192)


def zeros(*shape, **options):
    return torch.zeros(shape, **{"dtype": torch.bfloat16} | options)


def explain_for_hopper(case):
    return moefuse.explain(moefuse.grouped_mlp, **case.make("meta"), target="sm_90a")


BAD_ARGUMENTS = [
    ({"x": None}, TypeError, "x must be a tensor, but got NoneType"),
    ({"x": zeros(6, 16, dtype=torch.float64)}, TypeError, "x must have dtype .* torch.float64"),
    ({"x": zeros(2, 3, 16)}, ValueError, r"x must have shape \[experts=4, max_rows, hidden\]"),
    ({"x": zeros()}, ValueError, r"x must have shape \[rows, hidden\] or .*, but has \[\]"),
    ({"x": zeros(6, 24)}, ValueError, r"w1 must .*hidden=24\], but has \[4, 16, 16\]"),
    ({"x": zeros(6, 16).to_sparse()}, TypeError, "x must be a dense tensor"),
    (
        {"w1": zeros(4, 16, 16).half()},
        TypeError,
        "w1 must .* torch.bfloat16, but has torch.float16",
    ),
    ({"w1": zeros(4, 16, 16, device="meta")}, ValueError, "w1 must be on x's device, cpu, .* meta"),
    ({"w1": (zeros(4, 8, 16),) * 3}, ValueError, "w1 must be .* pair, but has 3 items"),
    ({"w1": (zeros(4, 8, 16),) * 2}, ValueError, r"b1 must be a \(gate, up\) pair"),
    ({"w1": (zeros(4, 8, 16), zeros(4, 9, 16)), "b1": None}, ValueError, "w1_up .*columns=8"),
    ({"w1": (zeros(4, 16, 16),) * 2, "b1": None}, ValueError, "w2 takes 8 .* each give 16"),
    ({"w2": zeros(4, 16, 5)}, ValueError, "w2 takes 5 features, .* but it gives 16"),
    ({"w2": zeros(4, 16, 16)}, ValueError, "for SwiGLU w1 must give 32, but it gives 16"),
    ({"w2": zeros(3, 16, 8)}, ValueError, r"w2 must have shape \[experts=4, .*\[3, 16, 8\]"),
    ({"w2": zeros(4, 16, 0)}, ValueError, "w2 must have no empty dimension"),
    ({"group_sizes": [2, 3, 0, 1]}, TypeError, "group_sizes must be a tensor, but got list"),
    (
        {"group_sizes": zeros(4)},
        TypeError,
        "group_sizes must have dtype torch.int32 or torch.int64",
    ),
    ({"group_sizes": torch.tensor([[6]])}, ValueError, r"group_sizes must have shape \[experts\]"),
    ({"row_scale": torch.ones(7)}, ValueError, r"row_scale must have shape \[rows=6\], .* \[7\]"),
    ({"row_scale": torch.ones(6, 1)}, ValueError, r"row_scale must have shape \[rows=6\]"),
    ({"row_scale": torch.ones(())}, ValueError, r"row_scale must have shape \[rows=6\], .* \[\]"),
    ({"row_scale": 2.0}, TypeError, "row_scale must be a tensor, but got float"),
    ({"b1": zeros(4, 8)}, ValueError, r"b1 must have shape \[experts=4, columns=16\]"),
    ({"b2": zeros(16)}, ValueError, r"b2 must have shape \[experts=4, out=16\], but has \[16\]"),
    ({"b2": zeros(4, 16).float()}, TypeError, "b2 must .*bfloat16, .* share a dtype"),
    ({"w1": zeros(4, 16, 24)}, ValueError, r"w1 must .*hidden=16\], .*\[4, 16, 24\]; .* as w.mT"),
    ({"recipe": "mxfp4"}, ValueError, "there is no recipe 'mxfp4'.* mxfp4 is a format"),
    ({"interleave": 3}, ValueError, "interleave must be positive and divide 8, but is 3"),
    ({"interleave": 0}, ValueError, "interleave must be positive"),
    ({"interleave": "4"}, TypeError, "interleave must be an int or None, but got '4'"),
    ({"interleave": 4, "w1": (zeros(4, 8, 16),) * 2, "b1": None}, ValueError, "in one w1"),
    ({"activation": "swiglu"}, TypeError, "activation must be .* but got 'swiglu'"),
    ({"activation": activations.SwiGLU}, TypeError, "activation must be a function or an instance"),
    ({"activation": activations.ReLU()}, ValueError, "for ReLU w1 must give 8, but it gives 16"),
    ({"activation": activations.ClampedSwiGLU(limit=-1)}, ValueError, "'limit' .*positive"),
    ({"activation": activations.SiTUGLU(up_beta=1e39)}, ValueError, "'up_beta' .*finite"),
    ({"recipe": "fp8"}, ValueError, "there is no recipe 'fp8'; the names are fp8_block, "),
]


@pytest.mark.parametrize("change, error, message", BAD_ARGUMENTS, ids=[b[2] for b in BAD_ARGUMENTS])
def test_bad_argument_after_a_good_call(change, error, message):
    arguments = CASE.make("cpu")
    moefuse.grouped_mlp(**arguments)
    with pytest.raises(error, match=message):
        moefuse.grouped_mlp(**arguments | change)


def test_tensors_without_memory_are_refused():
    with pytest.raises(ValueError, match="CPU or a CUDA device, but is on meta"):
        moefuse.grouped_mlp(**CASE.make("meta"))
    arguments = CASE.make("cpu")
    arguments["w1"] = torch._subclasses.FakeTensorMode().from_tensor(arguments["w1"])
    with pytest.raises(TypeError, match="w1 must be a plain tensor, but got FakeTensor"):
        moefuse.grouped_mlp(**arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["w1", "group_sizes", "row_scale"])
def test_mixed_devices(name):
    arguments = CASE.make("cuda")
    with pytest.raises(ValueError, match=f"{name} must be on x's device, cuda:0, but is on cpu"):
        moefuse.grouped_mlp(**arguments | {name: arguments[name].cpu()})


def test_named_activations_check_their_parameters():
    with pytest.raises(TypeError, match="clamp_scale"):
        activations.TanhSReLU()
    with pytest.raises(TypeError, match="clamp_scale must be a number, but got None"):
        activations.TanhSReLU(clamp_scale=None)
    with pytest.raises(TypeError, match="limit must be a number"):
        activations.ClampedSwiGLU(limit="7>(")
    with pytest.raises(ValueError, match="alpha must be finite, but got nan"):
        activations.ClampedQGeGLU(alpha=torch.nan)
    arguments = CASE.make("cpu") | {"w2": zeros(4, 16, 16)}
    with pytest.raises(ValueError, match=r"'clamp_scale' .*positive"):
        moefuse.grouped_mlp(**arguments | {"activation": activations.TanhSReLU(0)})


def test_explain_reports_a_fused_window():
    report = explain_for_hopper(Case())
    assert report.fused
    assert report.result is None
    assert [remark.kind for remark in report.remarks] == ["passed"]
    assert "moe.activation swiglu" in report.ir
    assert "moe.fused" in report.fused_ir
    assert "moe.fused" not in report.ir
    for part in (report.remarks[0].message, report.kernels[1].spec, "moe.fused"):
        assert part in str(report)


def test_explain_gives_the_reason_and_strict_raises_it():
    report = explain_for_hopper(AWKWARD)
    assert not report.fused
    assert any(r.kind == "missed" and "interleave" in r.message for r in report.remarks)
    with moefuse.options(strict=True), pytest.raises(ValueError, match=r"interleave.*24"):
        explain_for_hopper(AWKWARD)


def test_explain_covers_every_call_of_a_function():
    def model(first, second):
        for arguments in (first, first, second):
            moefuse.grouped_mlp(**arguments)

    report = moefuse.explain(model, Case().make("meta"), AWKWARD.make("meta"), target="sm_90a")
    assert [remark.kind for remark in report.remarks] == ["passed", "missed"]
    assert not report.fused

    report = moefuse.explain(max, 1, 2)
    assert (report.result, report.fused) == (2, False)
    assert "no moefuse call" in str(report)


def test_options_nest_and_end_with_their_block():
    with moefuse.options(strict=True):
        with moefuse.options(backend="hopper"), pytest.raises(ValueError, match="interleave"):
            explain_for_hopper(AWKWARD)
        with moefuse.options(strict=False):
            assert not explain_for_hopper(AWKWARD).fused
    assert not explain_for_hopper(AWKWARD).fused


def test_options_reach_warm_calls_but_not_other_threads():
    arguments, results = CASE.make("cpu"), []
    want = moefuse.grouped_mlp(**arguments)
    with moefuse.options(backend="hopper"):
        with pytest.raises(ValueError, match=r"hopper.*cpu"):
            moefuse.grouped_mlp(**arguments)
        thread = threading.Thread(target=lambda: results.append(moefuse.grouped_mlp(**arguments)))
        thread.start()
        thread.join()
    assert torch.equal(results[0], want)


def test_precise_math_changes_the_kernel():
    with moefuse.options(precise_math=True):
        precise = explain_for_hopper(Case())
    assert precise.kernels[1].spec != explain_for_hopper(Case()).kernels[1].spec


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"backend": "cuda"}, ValueError, "'hopper', 'portable', 'cudnn' or 'cpu', but got 'cuda'"),
        ({"backend": "auto fuse=false"}, ValueError, "backend must be 'auto', "),
        ({"backend": True}, ValueError, "backend must be 'auto', .* but got True"),
        ({"strict": "yes"}, TypeError, "strict must be True or False"),
        ({"_tiling": "auto fuse=false"}, ValueError, "_tiling must be a single word"),
    ],
)
def test_a_bad_option_raises_where_it_is_given(options, error, message):
    with pytest.raises(error, match=message):
        moefuse.options(**options)


def test_the_compiler_judges_its_own_unstable_flags():
    with moefuse.options(_tiling="7x7"), pytest.raises(ValueError, match="7x7"):
        explain_for_hopper(Case())


def test_options_join_those_of_the_block_that_they_are_entered_in():
    hopper = moefuse.options(backend="hopper")
    with moefuse.options(precise_math=True, backend="portable"):
        outer = explain_for_hopper(Case()).kernels[1]
        with hopper:
            inner = explain_for_hopper(Case()).kernels[1]
    assert (outer.backend, inner.backend) == ("portable", "hopper")
    assert inner.spec != explain_for_hopper(Case()).kernels[1].spec


@pytest.mark.parametrize("target", [None, "cpu"])
def test_precompile_for_the_cpu_raises(target):
    with pytest.raises(ValueError, match=r"the CPU has no kernels.*target='sm_90a'"):
        moefuse.precompile(moefuse.grouped_mlp, **CASE.make("cpu"), target=target)


def test_precompile_without_a_call_raises():
    with pytest.raises(ValueError, match="made no moefuse call"):
        moefuse.precompile(torch.relu, zeros(2), target="sm_90a")


@pytest.mark.parametrize("target", ["sm_20", "sm_90a strict=true"])
def test_bad_target(target):
    with pytest.raises(ValueError, match=target):
        moefuse.explain(moefuse.grouped_mlp, **CASE.make("meta"), target=target)


def test_a_traced_swiglu_is_the_named_one():
    traced = explain_for_hopper(Case(lambda gate, up: torch.nn.functional.silu(gate) * up))
    assert [k[1:3] for k in traced.kernels] == [k[1:3] for k in explain_for_hopper(Case()).kernels]


def test_a_missing_library_is_named(tmp_path):
    script = "import moefuse\ntry: moefuse.check_errors()\nexcept RuntimeError as e: print(e)"
    output, _ = run_python("-c", script, MOEFUSE_LIBRARY=tmp_path / "absent.so")
    assert "absent.so" in output
    assert "MOEFUSE_LIBRARY" in output


def test_a_first_call_imports_nothing_heavy():
    script = """
import sys, torch
before = set(sys.modules)
import moefuse
x = torch.ones(1, 8, 8)
moefuse.grouped_mlp(x[0], x, x, torch.tensor([8]), activation=torch.nn.Mish())
w = x.clone().requires_grad_()
moefuse.grouped_mlp(x[0], w, w, torch.tensor([8]), activation=torch.nn.Mish()).sum().backward()
assert "torch._dynamo" not in sys.modules
# PyTorch 2.16 loads these small ones lazily.
lazy = "torch.nested", "torch.fx.experimental._constant_symnode"
new = {name for name in set(sys.modules) - before if not name.startswith(lazy)}
print(*{name.split(".")[0] for name in new} - sys.stdlib_module_names)
"""
    assert run_python("-c", script)[0].split() == ["moefuse"]


def test_the_example_runs():
    output, _ = run_python(ROOT / "examples" / "custom_activation.py")
    assert "fused linear -> activation -> linear" in output
    assert float(output.split()[-1]) < 1e-2


def test_the_training_example_learns_as_pytorch_does(device):
    output, _ = run_python(
        ROOT / "examples" / "train_moe.py", "--device", device, OMP_NUM_THREADS=1
    )
    first, *_, last = [
        [float(word) for word in line.split()[1:]] for line in output.splitlines()[2:]
    ]
    assert last[0] < first[0] / 2
    assert last[0] == pytest.approx(last[1], rel=0.02)
