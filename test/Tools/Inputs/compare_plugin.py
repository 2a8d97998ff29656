"""Runs every moe pass in a stock mlir-opt and in moe-opt, and compares what they print.

usage: compare_plugin.py PLUGIN TEST

In TEST, `FROM: file` names an input, relative to the repository's root. Each `PASS: pipeline`
after it runs on the output of the one before.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def run(command, source=""):
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done.stdout, done.stderr


plugin, test = sys.argv[1:]
ours = ["moe-opt", "--allow-unregistered-dialect"]
stock = ["mlir-opt", *ours[1:], f"--load-dialect-plugin={plugin}", f"--load-pass-plugin={plugin}"]

covered = set()
for keyword, text in re.findall(r"^(FROM|PASS): (.*)", Path(test).read_text(), re.MULTILINE):
    if keyword == "FROM":
        source, _ = run(ours, (ROOT / text).read_text())
        continue
    pipeline = f"--pass-pipeline=builtin.module({text})"
    output, remarks = run([*ours, pipeline], source)
    assert output != source, f"{text} changes nothing here, so this would not test it"
    assert run([*stock, pipeline], source) == (output, remarks), f"{text} differs in mlir-opt"
    covered.add(re.match(r"[\w-]+", text)[0])
    source = output

registered = set(re.findall(r"^ +--(moe-[\w-]+)", run([*ours, "--help"])[0], re.MULTILINE))
assert {"moe-fuse", "moe-to-cuda"} <= registered, "--help lists neither passes nor pipelines"
assert registered <= covered, f"add a PASS line to {test} for {sorted(registered - covered)}"
