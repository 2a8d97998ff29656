"""Virtual environments outside the checkout, and the programs that users would run in them."""

import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[2]

# Runs after the README's example, on its variables.
CHECK_EXAMPLE = """
import sys
assert moefuse.__file__.startswith(sys.prefix), moefuse.__file__

leaves = [each.detach().double().requires_grad_() for each in (x, w1, w2)]
gate, up = torch.einsum("th,tkoh->tko", leaves[0], leaves[1][ids]).chunk(2, -1)
hidden = F.mish(gate) * up * weights.detach()[..., None]
want = torch.einsum("tki,tkhi->th", hidden, leaves[2][ids])
want.sum().backward()
assert (y - want).norm() / want.norm() < 1e-2
for got, leaf in zip((w1, w2), leaves[1:]):
    assert (got.grad - leaf.grad).norm() / leaf.grad.norm() < 2e-2
assert x.grad.any() and router.grad.any()
"""

# Likewise. It needs NVRTC, but no GPU.
COMPILE_KERNELS = """
with torch.no_grad():
    report = moefuse.precompile(
        moefuse.experts, x, w1, w2, ids, weights, activation=lambda a, b: a * b, target="sm_90a"
    )
assert report.fused and report.kernels
"""


def read_example():
    """The README's first Python block, and a check of its results."""
    block = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    return "import torch; torch.manual_seed(0)\n" + block + CHECK_EXAMPLE


def run(*command, succeeds=True, **options):
    """Returns what the command printed, to either stream."""
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    result = subprocess.run(command, timeout=3600, **options)
    assert (result.returncode == 0) == succeeds, result.stdout
    return result.stdout


def find_dependencies(name, found, extra=""):
    """Adds an installed distribution, and all that it needs, to the dictionary `found`."""
    if (key := (canonicalize_name(name), extra)) not in found:
        found[key] = metadata.distribution(name)
        for needed in map(Requirement, found[key].requires or ()):
            if needed.marker is None or needed.marker.evaluate({"extra": extra}):
                for each in needed.extras or [""]:
                    find_dependencies(needed.name, found, each)
    return found


class Environment:
    def __init__(self, path):
        self.path = path
        self.python = path / "bin" / "python"

    @classmethod
    def create(cls, path, python=sys.executable):
        run(python, "-m", "venv", "--without-pip", path)
        return cls(path)

    @property
    def site_packages(self):
        return next(self.path.glob("lib/python*/site-packages"))

    def borrow(self, name):
        """Links a distribution of the running environment into this one, to save a download."""
        for distribution in find_dependencies(name, {}).values():
            for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (link := self.site_packages / top).exists():
                    link.symlink_to(distribution.locate_file(top))

    def install(self, *arguments, **options):
        pip = sys.executable, "-m", "pip", "--python", self.python
        return run(*pip, "install", *arguments, cwd=self.path, **options)

    def run(self, *command, path=(), **options):
        """Runs with nothing of the checkout's, and only `path` beside its own programs."""
        variables = {
            "PATH": os.pathsep.join([str(self.path / "bin"), *path]),
            "HOME": str(self.path),
            "MOEFUSE_CACHE_DIR": str(self.path / "kernels"),
            "JAX_PLATFORMS": "cpu",
            "OMP_NUM_THREADS": "1",
        }
        # A GPU's driver may need these.
        for name in "CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH":
            if name in os.environ:
                variables[name] = os.environ[name]
        return run(*command, env=variables, cwd=self.path, **options)

    def run_python(self, source, **options):
        script = self.path / "script.py"
        script.write_text(source)
        return self.run(self.python, script, **options)
