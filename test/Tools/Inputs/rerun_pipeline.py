"""Checks that moe-opt gives the same output for a pipeline and for its list of passes."""

import subprocess
import sys


def moe_opt(*arguments):
    done = subprocess.run(["moe-opt", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


file, pipeline = sys.argv[1:]
whole = moe_opt(file, pipeline, "--dump-pass-pipeline")
start = whole.stderr.index("builtin.module(")
passes = whole.stderr[start : whole.stderr.index("\n)", start) + 2]
assert moe_opt(file, f"--pass-pipeline={passes}").stdout == whole.stdout
