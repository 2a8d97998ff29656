"""The benchmark's harness, on a tiny shape. No timing here means anything."""

import dataclasses
import json

import pytest
import torch

import moefuse
from bench import decode, models, quantizers, report, shapes, suites, timing
from bench.__main__ import main


@pytest.fixture(autouse=True)
def _short_turns(monkeypatch):
    monkeypatch.setattr(timing, "TURN_SECONDS", 1e-3)
    monkeypatch.setattr(suites, "_WARM_PROCESSES", 1)


def run(directory, *arguments):
    common = ["--device", "cpu", "--shapes", "tiny", "--without", "compiled"]
    status = main([*common, "--output", str(directory), *arguments])
    return status, json.loads((directory / "results.json").read_text())


def test_every_bf16_suite_runs_and_can_be_redrawn(tmp_path):
    pytest.importorskip("matplotlib")
    status, results = run(tmp_path, "--suites", *list(suites.SUITES)[:5])
    assert status == 0
    assert results["environment"]["moefuse"] == moefuse.__version__
    [forward], [training], [standalone], [activations], [startup] = results["suites"].values()
    assert len(standalone["ms"]) == 9
    assert standalone["bytes"]["SwiGLU: backward"] == 32 * (5 * 64 * 2 + 2 * 4)
    assert list(training["ms"]) == list(forward["ms"]) == ["dense", "eager", "moefuse"]
    assert [len(times) for times in activations["rounds"].values()] == [5, 5, 5]
    assert startup["warm_seconds"] > 1e-6 * startup["host_us_named"] > 0

    again = tmp_path / "again"
    assert main(["--redraw", str(tmp_path / "results.json"), "--output", str(again)]) == 0
    assert (again / "results.md").read_bytes() == (tmp_path / "results.md").read_bytes()
    for chart in ("forward.svg", "training.svg"):
        assert "<svg" in (again / chart).read_text()


@pytest.mark.parametrize(
    "suite",
    ["forward", "training", "standalone", "backends", "layer-training", "decode", "packed-forward"],
)
def test_a_wrong_result_is_not_timed(tmp_path, monkeypatch, suite):
    monkeypatch.setitem(suites.NAMED, "swiglu", moefuse.activations.GeGLU())
    status, results = run(tmp_path, "--suites", suite)
    [row] = results["suites"][suite]
    assert status == 1
    assert " is wrong" in row["failure"]
    assert "ms" not in row


def test_the_layer_suites_run(tmp_path, monkeypatch):
    monkeypatch.setattr(decode, "TOKENS", (1,))
    monkeypatch.setattr(decode, "HOST_EXPERTS", ())
    status, results = run(tmp_path, "--suites", "layer-forward", "layer-training", "decode", "host")
    assert status == 0
    [forward], [training], [decoded], [host] = results["suites"].values()
    assert list(forward["ms"]) == list(training["ms"]) == ["dense", "moefuse"]
    assert training["pre_activation"] == 32 * 128 * 2
    # One token reads two experts, each of three matrices.
    bits = {
        name: 8 * size / (6 * 64 * 64) for name, size in decoded["tokens"]["1"]["bytes"].items()
    }
    assert bits == {
        "moefuse": 16,
        "fp8_block": 8,
        "mxfp4": 4.25,
        "mxfp4-biased": 4.25,
        "nvfp4": 4.5,
    }
    assert list(host["cases"][0]["us"]) == ["eager", "moefuse", "lambda"]


def test_the_transformers_suites_run(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setattr(models, "VOCABULARY", 64)
    monkeypatch.setattr(models, "LAYERS", 1)
    status, results = run(tmp_path, "--suites", "transformers", "model")
    [module], [step] = results["suites"].values()
    assert (status, list(module["ms"])) == (0, ["dense", "default", "moefuse"])
    assert list(step["ms"]) == ["default", "moefuse"]
    step |= {"ms": {"default": 3, "moefuse": 2}, "peak": {"default": 5e9, "moefuse": 4e9}}
    assert "| tiny | moefuse | 2.0 | 1.50× | 4.00 |" in report.format_markdown(results)


def test_a_peer_that_cannot_run_is_an_error_if_it_was_asked_for(tmp_path):
    with pytest.raises(SystemExit, match="DeepGEMM needs a GPU"):
        run(tmp_path, "--suites", "peers")


def test_the_fp8_suites_run(tmp_path):
    pytest.importorskip("matplotlib")
    chosen = ["--suites", "fp8-forward", "fp8-training", "quantizers", "--contenders", "fp8_block"]
    status, results = run(tmp_path, *chosen)
    assert status == 0
    [forward], [training], [quantizers] = results["suites"].values()
    assert list(forward["ms"]) == ["dense", "bf16", "fp8_block"]
    assert list(training["ms"]) == ["bf16", "fp8_block"]
    # Quantization took place.
    assert min(forward["errors"]["fp8_block"], training["errors"]["fp8_block"]) > 0.03
    assert quantizers["bytes"]["1x128"] == 32 * (64 * 3 + 4)
    assert quantizers["bytes"]["dynamic, per tensor (input counted twice)"] == 32 * 64 * 5 + 4
    assert "<svg" in (tmp_path / "fp8-forward.svg").read_text()


def test_the_narrow_suites_run(tmp_path):
    chosen = ["--suites", "narrow-training", "narrow-quantizers", "packed-forward"]
    status, results = run(tmp_path, *chosen)
    assert status == 0
    [training], [quantizers], [packed] = results["suites"].values()
    assert 0.03 < training["errors"]["mxfp8"] < 0.1 < training["errors"]["nvfp4"]
    assert quantizers["bytes"]["MXFP4"] == 32 * (64 * 2 + 32 + 2)
    assert list(packed["ms"]) == ["dense", "bf16", "mxfp4", "mxfp4-biased", "nvfp4", "nvfp4_16x16"]


@pytest.mark.parametrize("suite", ["fp8-forward", "quantizers", "narrow-quantizers"])
def test_a_wrong_scale_is_not_timed(tmp_path, monkeypatch, suite):
    quantize = moefuse.quantize
    monkeypatch.setattr(moefuse, "quantize", lambda x, format: quantize(x * 1.1, format))
    status, results = run(tmp_path, "--suites", suite, "--contenders", "fp8_block")
    [row] = results["suites"][suite]
    assert status == 1
    assert " is wrong" in row["failure"]


@pytest.mark.parametrize("factor", [0.9, 1.1])
@pytest.mark.parametrize("kind", [moefuse.QuantizedTensor, moefuse.QuantizedPanels])
def test_fp4_noise_does_not_hide_a_wrong_scale(monkeypatch, kind, factor):
    def spoil(self, *dtype):
        values = dequantize(self, *dtype)
        values[-32:] *= factor
        return values

    torch.manual_seed(0)
    modes = quantizers.make_narrow_modes(torch.randn(512, 64, dtype=torch.bfloat16))
    names = [name for name in modes if "FP4" in name]
    if kind is moefuse.QuantizedPanels:
        names = [name for name in names if "grouped" in name]
    assert len(names) >= 2
    dequantize = kind.dequantize
    monkeypatch.setattr(kind, "dequantize", spoil)
    for name in names:
        with pytest.raises(ArithmeticError, match="the scale of some rows is off"):
            modes[name].audit(name, modes[name].call())


def test_fp8_has_a_mean_over_the_shapes_with_a_baseline():
    def row(shape):
        dense = 2.0 if shape.name in shapes.FP8_BASELINES else 256.0
        return {"shape": dataclasses.asdict(shape), "ms": {"dense": dense, "fp8_block": 1.0}}

    rows = [row(shape) for shape in shapes.MODELS if not shape.held_out]
    markdown = report.format_markdown({"environment": {}, "suites": {"fp8-forward": rows}})
    assert "| **geometric mean of all 7** | 8.00× |" in markdown
    assert "| **of the 5 in multiples of 128** | 2.00× |" in markdown


def test_each_backend_has_a_mean_against_dense(tmp_path):
    status, results = run(tmp_path, "--suites", "backends")
    [row] = results["suites"]["backends"]
    assert (status, list(row["ms"])) == (0, ["dense", "cpu"])
    times = [{"dense": 1.0, "hopper": 1.0, "portable": slow, "cudnn": 5.0} for slow in (1.0, 4.0)]
    results["suites"]["backends"] = [row | {"ms": ms} for ms in times]
    assert "| 1.00× | 0.50× | 0.20× |" in report.format_markdown(results).splitlines()[-1]


def test_held_out_shapes_have_their_own_mean():
    def row(name, dense):
        shape = dataclasses.asdict(shapes.BY_NAME[name])
        return {"shape": shape, "ms": {"dense": dense, "moefuse": 1.0}}

    rows = [row("mixtral-8x7b", 2.0), row("gpt-oss-20b", 8.0), row("olmoe-1b-7b", 0.5)]
    markdown = report.format_markdown({"environment": {}, "suites": {"forward": rows}})
    means = [line.split()[-2] for line in markdown.splitlines() if "geometric mean" in line]
    assert means == ["4.00×", "0.50×"]


def test_memory_has_its_own_table():
    memory = {"eager": {"kept": 7e6, "peak": 9e6}, "moefuse": {"kept": 2e6, "peak": 5e6}}
    row = {"shape": dataclasses.asdict(shapes.TINY), "ms": {"moefuse": 1.0}, "memory": memory}
    markdown = report.format_markdown({"environment": {}, "suites": {"training": [row]}})
    assert "| kept, eager PyTorch | kept, moefuse | peak, eager PyTorch |" in markdown
    assert "| tiny | 7 | 2 | 9 | 5 |" in markdown


def test_dense_baselines_get_equal_groups():
    assert [shape.name for shape in shapes.MODELS if shape.rows % shape.experts] == []
