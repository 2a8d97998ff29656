"""The wheel on the oldest and the newest versions that it supports, in real installations."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from environments import COMPILE_KERNELS, ROOT, Environment, read_example, run

# Python, PyTorch and transformers. The default suites cover the versions in requirements/.
VERSIONS = [("3.10", "2.10.0", "5.17.0"), ("3.12", "2.16.0", "5.27.1")]

# The parts of test/python that lean on PyTorch's internals or Python's bytecode.
TESTS = ["api", "experts_api", "fingerprint", "inductor", "pytorch", "tracer", "transformers"]


def find_python(version):
    name = f"python{version}"
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for python in shutil.which(name), *pyenv.glob(f"versions/{version}.*/bin/{name}"):
        # pyenv's shims exist even for versions that are not selected.
        if python and subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            return python
    pytest.fail(f"{name} is neither on the PATH nor among pyenv's versions")


@pytest.fixture(scope="module", params=VERSIONS, ids="-".join)
def environment(request, tmp_path_factory, wheel):
    python, torch, transformers = request.param
    environment = Environment.create(tmp_path_factory.mktemp("venv"), find_python(python))
    packages = f"{wheel}[transformers]", f"torch=={torch}", f"transformers=={transformers}"
    uv = sys.executable, "-m", "uv", "pip", "install", "--python", environment.python
    run(*uv, *packages, "accelerate", "pytest", cwd=environment.path)
    yield environment
    shutil.rmtree(environment.path)


def test_readme_example(environment):
    environment.run_python(read_example() + COMPILE_KERNELS)


def test_python_suite(environment):
    files = [ROOT / "test" / "python" / f"test_{name}.py" for name in TESTS]
    # Without python/ on the path, the tests import the wheel. Inductor needs a C++ compiler.
    options = "-q", "-o", "pythonpath=.", "-p", "no:cacheprovider"
    environment.run(environment.python, "-m", "pytest", *options, *files, path=os.get_exec_path())
