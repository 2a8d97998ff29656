"""Turns the JSON of a run into a Markdown table and a chart. Needs neither PyTorch nor a GPU."""

import functools
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .shapes import FP8_BASELINES, Shape

Results = dict[str, Any]
Rows = Sequence[dict[str, Any]]

_LABELS = {
    "dense": "dense cuBLAS",
    "eager": "eager PyTorch",
    "compiled": "compiled PyTorch",
    "bf16": "moefuse bf16",
    "deepgemm": "DeepGEMM bf16",
    "deepgemm-fp8": "DeepGEMM FP8",
    "default": "transformers' default",
    "inductor": "default under Inductor",
    "backend": 'default under backend="moefuse"',
    "lambda": "moefuse with a lambda",
    "fp8_block-unfused": "fp8_block, unfused",
    "fp8_block-partly": "fp8_block, partly fused",
    "mxfp4-biased": "mxfp4, interleaved and with biases",
    "nvfp4_16x16": "nvfp4_16x16, expanded",
}
CHARTS = {
    "forward": "Expert MLP, forward, bf16",
    "training": "Expert MLP, forward and backward, bf16",
    "fp8-forward": "Expert MLP, forward, with FP8 inputs and weights",
    "layer-training": "Expert layer with routing, forward and backward, bf16",
}
_COLOURS = {
    "eager": "#c9ccd1",
    "compiled": "#7d8590",
    "moefuse": "#1f6feb",
    "bf16": "#7d8590",
    "fp8_block-unfused": "#b6d4fe",
    "fp8_block-partly": "#6ca4f8",
    "fp8_block": "#1f6feb",
    "fp8_row": "#2da44e",
    "fp8_tensor": "#bf8700",
}


def _format_table(header: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _get_measured(results: Results, suite: str) -> Rows:
    return [row for row in results["suites"].get(suite, []) if "failure" not in row]


def _split_held_out(rows: Rows) -> Iterator[tuple[str, Rows]]:
    for title, held_out in (("Training shapes", False), ("Held-out shapes", True)):
        if part := [row for row in rows if row["shape"]["held_out"] == held_out]:
            yield title, part


def _get_speeds(rows: Rows, name: str, against: str) -> list[float]:
    """For each row, and then their geometric mean."""
    speeds = [row["ms"][against] / row["ms"][name] for row in rows]
    return [*speeds, statistics.geometric_mean(speeds)]


def _format_columns(rows: Rows, columns: dict[str, list[str]]) -> str:
    names = [*(row["shape"]["name"] for row in rows), "**geometric mean**"]
    return _format_table(["Shape", *columns], list(zip(names, *columns.values(), strict=True)))


def _get_time_columns(rows: Rows) -> dict[str, list[str]]:
    return {
        f"{_LABELS.get(name, name)}, ms": [*(f"{row['ms'][name]:.3f}" for row in rows), ""]
        for name in rows[0]["ms"]
    }


def _format_speeds(rows: Rows, passes: int = 1) -> str:
    columns = _get_time_columns(rows)
    teraflops = (passes * Shape(**row["shape"]).flops / row["ms"]["moefuse"] / 1e9 for row in rows)
    columns["moefuse, TFLOP/s"] = [*(f"{value:.0f}" for value in teraflops), ""]
    for name in rows[0]["ms"]:
        if name != "moefuse":
            speeds = _get_speeds(rows, "moefuse", name)
            columns[f"speed against {name}"] = [f"{speed:.2f}×" for speed in speeds]
    return _format_columns(rows, columns)


def _format_training(rows: Rows) -> str:
    speeds = _format_speeds(rows, passes=3)
    if "memory" not in rows[0]:
        return speeds
    keys = [(kind, name) for kind in ("kept", "peak") for name in rows[0]["memory"]]
    header = ["Shape", *(f"{kind}, {_LABELS.get(name, name)}" for kind, name in keys)]
    body = [
        [row["shape"]["name"], *(f"{row['memory'][name][kind] / 1e6:.0f}" for kind, name in keys)]
        for row in rows
    ]
    if "pre_activation" in rows[0]:
        header.append("kept by moefuse, against the pre-activation")
        for line, row in zip(body, rows, strict=True):
            line.append(f"{row['memory']['moefuse']['kept'] / row['pre_activation']:.2f}×")
    legend = "MB beyond the inputs: kept for backward, and at the peak, gradients included."
    return "\n\n".join([speeds, legend, _format_table(header, body)])


def _format_model(rows: Rows) -> str:
    body = []
    for row in rows:
        times, peaks = row["ms"], row.get("peak", {})
        for name, ms in times.items():
            speed = f"{times['default'] / ms:.2f}×"
            peak = f"{peaks[name] / 1e9:.2f}" if peaks else "-"
            body.append([row["shape"]["name"], _LABELS.get(name, name), f"{ms:.1f}", speed, peak])
    legend = f"The model has {rows[0]['layers']} layers."
    steps = _format_table(["Shape", "Experts", "Step, ms", "Speed", "Peak memory, GB"], body)
    return "\n\n".join([legend, steps])


def _format_recipes(rows: Rows) -> str:
    """Times, then a table of speeds against each bf16 contender."""
    names = list(rows[0]["ms"])
    times = [[row["shape"]["name"], *(f"{row['ms'][name]:.3f}" for name in names)] for row in rows]
    tables = [_format_table(["Time, ms", *(_LABELS.get(name, name) for name in names)], times)]
    means = {f"**geometric mean of all {len(rows)}**": rows}
    common = [row for row in rows if row["shape"]["name"] in FP8_BASELINES]
    if 0 < len(common) < len(rows):
        means[f"**of the {len(common)} in multiples of 128**"] = common
    for against in (name for name in names if name in ("dense", "bf16")):
        others = names[names.index(against) + 1 :]
        body = [
            [label, *(f"{_get_speeds(part, name, against)[-1]:.2f}×" for name in others)]
            for label, part in ({row["shape"]["name"]: [row] for row in rows} | means).items()
        ]
        header = [f"Speed against {_LABELS[against]}", *(_LABELS.get(n, n) for n in others)]
        tables.append(_format_table(header, body))
    return "\n\n".join(tables)


def _format_teraflops(rows: Rows) -> str:
    def format_cell(row: dict[str, Any], ms: float) -> str:
        return f"{ms:.3f} ms, {Shape(**row['shape']).flops / ms / 1e9:.0f} TFLOP/s"

    body = [[r["shape"]["name"], *(format_cell(r, ms) for ms in r["ms"].values())] for r in rows]
    return _format_table(["Shape", *(_LABELS.get(name, name) for name in rows[0]["ms"])], body)


def _format_against_first(rows: Rows) -> str:
    columns = _get_time_columns(rows)
    against, *names = rows[0]["ms"]
    for name in names:
        speeds = _get_speeds(rows, name, against)
        columns[f"{name} against {against}"] = [f"{speed:.2f}×" for speed in speeds]
    return _format_columns(rows, columns)


def _format_bandwidths(rows: Rows, width: str) -> str:
    def get_rate(row: dict[str, Any], name: str) -> float:
        return float(row["bytes"][name] / row["ms"][name] / 1e9)

    header = [
        "Bandwidth, against a copy's",
        *(f"width {row['shape'][width]}" for row in rows),
    ]
    body = [["copy, TB/s", *(f"{get_rate(row, 'copy'):.2f}" for row in rows)]]
    body += [
        [name, *(f"{get_rate(row, name) / get_rate(row, 'copy'):.0%}" for row in rows)]
        for name in rows[0]["ms"]
        if name != "copy"
    ]
    return _format_table(header, body)


def _format_activations(rows: Rows) -> str:
    columns = _get_time_columns(rows)
    named, *others = rows[0]["ms"]
    for name in others:
        ratios = _get_speeds(rows, named, name)
        columns[f"{name}, extra time"] = [f"{ratio - 1:+.1%}" for ratio in ratios]
    return _format_columns(rows, columns)


def _format_startup(rows: Rows) -> str:
    columns = {
        "cold_seconds": ("Empty cache, s", ".2f"),
        "warm_seconds": ("New process, warm cache, s", ".3f"),
        "host_us_named": ("Host time of a warm call, µs", ".0f"),
        "host_us_traced": ("The same with a lambda, µs", ".0f"),
    }
    body = [
        [row["shape"]["name"], *(format(row[key], spec) for key, (_, spec) in columns.items())]
        for row in rows
    ]
    return _format_table(["Shape", *(title for title, _ in columns.values())], body)


def _format_decode(rows: Rows) -> str:
    def get_rate(cell: dict[str, Any], name: str) -> float:
        return float(cell["bytes"][name] / cell["us"][name] / 1e6)

    body = []
    for tokens in rows[0]["tokens"]:
        cells = [row["tokens"][tokens] for row in rows]
        names = list(cells[0]["us"])
        for row, cell in zip(rows, cells, strict=True):
            figures = (f"{cell['us'][n]:.1f} µs, {get_rate(cell, n):.2f} TB/s" for n in names)
            body.append([row["shape"]["name"], tokens, *figures])
        means = (statistics.geometric_mean(get_rate(cell, n) for cell in cells) for n in names)
        body.append(["**geometric mean**", tokens, *(f"{mean:.2f} TB/s" for mean in means)])
    return _format_table(["Shape", "Tokens", *(_LABELS.get(n, n) for n in names)], body)


def _format_host(rows: Rows) -> str:
    names = list(rows[0]["cases"][0]["us"])
    body = [
        [row["shape"]["name"], str(case["experts"]), str(case["tokens"])]
        + [f"{case['us'][name]:.0f}" for name in names]
        for row in rows
        for case in row["cases"]
    ]
    titles = (f"{_LABELS.get(name, name)}, µs" for name in names)
    return _format_table(["Shape", "Experts", "Tokens", *titles], body)


def format_markdown(results: Results) -> str:
    parts = ["; ".join(f"{key}: {value}" for key, value in results["environment"].items())]
    by_intermediate = functools.partial(_format_bandwidths, width="intermediate")
    by_hidden = functools.partial(_format_bandwidths, width="hidden")
    for suite, title, format_rows in (
        ("forward", "Forward window", _format_speeds),
        ("training", "Window, forward and backward", _format_training),
        ("standalone", "Standalone activations", by_intermediate),
        ("activations", "Traced activations", _format_activations),
        ("startup", "Import and first call", _format_startup),
        ("fp8-forward", "FP8 forward window, from quantized operands", _format_recipes),
        ("fp8-training", "FP8 window, forward and backward, from bf16 operands", _format_recipes),
        ("quantizers", "Standalone quantizers", by_hidden),
        ("narrow-training", "MXFP8 and NVFP4 window, forward and backward", _format_recipes),
        ("narrow-quantizers", "Standalone MXFP8, MXFP4 and NVFP4 quantizers", by_hidden),
        ("packed-forward", "Forward window on 4-bit weights", _format_teraflops),
        ("backends", "Forward window on each backend", _format_against_first),
        ("layer-forward", "Forward layer", _format_speeds),
        ("layer-training", "Layer, forward and backward", _format_training),
        ("decode", "Decode, with the rate at which weights are read", _format_decode),
        ("host", "The host's time for an eager forward layer", _format_host),
        ("peers", "Forward window beside DeepGEMM", _format_against_first),
        ("transformers", "transformers' experts, forward and backward", _format_training),
        ("model", "A training step of a transformers model", _format_model),
    ):
        for subtitle, rows in _split_held_out(_get_measured(results, suite)):
            parts += [f"### {title}: {subtitle.lower()}", format_rows(rows)]
        parts += [
            f"**{suite} failed on {row['shape']['name']}**: {row['failure']}"
            for row in results["suites"].get(suite, [])
            if "failure" in row
        ]
    return "\n\n".join(parts) + "\n"


def draw_chart(results: Results, suite: str, path: Path) -> None:
    """Draws a suite against its first contender. One contender makes no chart."""
    rows = _get_measured(results, suite)
    if not rows or len(rows[0]["ms"]) < 2:
        return
    from matplotlib.figure import Figure

    against, *names = rows[0]["ms"]
    parts = list(_split_held_out(rows))
    inches = max(7, 1 + (len(rows) + len(parts)) * max(1, len(names) / 3.5))
    figure = Figure(figsize=(inches, 4.4), layout="constrained")
    grid = figure.add_gridspec(1, len(parts), width_ratios=[len(part) + 1 for _, part in parts])
    width = 0.84 / len(names)
    for cell, (title, part) in enumerate(parts):
        axes = figure.add_subplot(grid[cell], sharey=figure.axes[0] if cell else None)
        labels = [*(row["shape"]["name"] for row in part), "geometric mean"]
        for index, name in enumerate(names):
            shift = (index - (len(names) - 1) / 2) * width
            positions = [position + shift for position in range(len(labels))]
            speeds, label = _get_speeds(part, name, against), _LABELS.get(name, name)
            bars = axes.bar(positions, speeds, width, color=_COLOURS[name], label=label)
            axes.bar_label(bars, fmt="%.2f", fontsize=7, padding=1)
        axes.axhline(1, color="black", linewidth=0.7, linestyle=":", zorder=0)
        axes.set_xticks(range(len(labels)), labels, rotation=25, ha="right")
        axes.set_title(title, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel(f"Speed against {_LABELS[against]}")
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=len(names), frameon=False)
    figure.suptitle(f"{CHARTS[suite]}, on {results['environment']['device']}")
    figure.savefig(path, facecolor="white")
