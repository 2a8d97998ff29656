"""Installs from source as pip does it: in an isolated build, with no CMake arguments."""

import os

import pytest
from environments import COMPILE_KERNELS, ROOT, read_example


def get_build_variables(directory, **more):
    """No CUDA Toolkit. The layout is the checkout's, so ccache has most of the objects."""
    unset = "CC", "CXX", "CMAKE_ARGS", "MLIR_DIR"
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    return variables | {
        "CMAKE_ARGS": "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON",
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CCACHE_BASEDIR": str(directory),
        "CCACHE_NOHASHDIR": "1",
        "TMPDIR": str(directory),
        **more,
    }


@pytest.mark.parametrize("origin", ["git", "archive"])
def test_readme_example(with_torch, source_archive, tmp_path, origin):
    """From git, pip takes the last commit."""
    source = f"git+{ROOT.as_uri()}" if origin == "git" else source_archive
    log = with_torch.install("--verbose", source, env=get_build_variables(tmp_path))
    assert "The CXX compiler identification is Clang 22" in log
    assert "CuDNN/Frontend.cpp" in log
    with_torch.run_python(read_example() + COMPILE_KERNELS)


def test_another_mlir_stops_the_build_at_once(with_torch, source_archive, tmp_path):
    (tmp_path / "MLIRConfigVersion.cmake").write_text('set(PACKAGE_VERSION "21.1.8")')
    variables = get_build_variables(tmp_path, MLIR_DIR=str(tmp_path))
    log = with_torch.install(source_archive, env=variables, succeeds=False)
    assert log.count("CMake Error") == 1
    assert "Building moefuse needs MLIR 22" in " ".join(log.split())
    assert "compiler identification" not in log
