"""Runs suites, and records what they ran on."""

import dataclasses
import datetime
import json
import platform
import shutil
import subprocess
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path

import torch

import moefuse

from .common import Settings
from .report import Results
from .shapes import MODELS, Shape
from .suites import SUITES


def _query_driver(field: str) -> str:
    if not shutil.which("nvidia-smi"):
        return "unknown"
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    return " / ".join(sorted(set(lines))) or "unknown"


def _describe_environment(device: str) -> dict[str, str]:
    environment = {
        "device": f"CPU ({platform.machine()})",
        "moefuse": moefuse.__version__,
        "PyTorch": str(torch.__version__),
        "Python": platform.python_version(),
        "date": datetime.date.today().isoformat(),
    }
    if device == "cuda":
        environment |= {
            "device": torch.cuda.get_device_name(),
            "power limit": _query_driver("power.limit"),
            "driver": _query_driver("driver_version"),
            "CUDA": str(torch.version.cuda),
        }
    return environment


def run(suites: Sequence[str], shapes: Sequence[Shape], settings: Settings, path: Path) -> Results:
    """Saves after each shape, and goes on after one that fails: time on a GPU is dear."""
    if settings.device == "cuda" and not torch.cuda.is_available():
        sys.exit("bench: there is no CUDA device")
    results: Results = {"environment": _describe_environment(settings.device), "suites": {}}
    for name in suites or SUITES:
        suite = SUITES[name]
        if obstacle := suite.find_obstacle(settings):
            if suites:
                sys.exit(f"bench: {obstacle}")
            print(f"bench: no {name} suite, since {obstacle}", file=sys.stderr)
            continue
        rows = results["suites"][name] = []
        chosen = list(filter(suite.accepts, shapes or filter(suite.prefers, MODELS)))
        suite.prepare(chosen, settings)
        for shape in chosen:
            start = time.perf_counter()
            try:
                with torch.no_grad():
                    row = suite.run(shape, settings)
            except Exception as error:
                traceback.print_exc()
                row = {"failure": f"{type(error).__name__}: {error}".splitlines()[0]}
            rows.append({"shape": dataclasses.asdict(shape), **row})
            path.write_text(json.dumps(results, indent=1) + "\n")
            times = "".join(f", {key} {ms:.3f} ms" for key, ms in row.get("ms", {}).items())
            elapsed = time.perf_counter() - start
            print(f"[{elapsed:4.1f} s] {name}: {shape.name}{times}", file=sys.stderr, flush=True)
            torch.cuda.empty_cache()
    return results
