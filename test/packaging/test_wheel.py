"""The quick checks: the wheel's contents, and one installation of it."""

import re
import tarfile
import zipfile

import pytest
import tomllib
from environments import COMPILE_KERNELS, ROOT, Environment, read_example, run

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SWIGLU = ROOT / "examples" / "swiglu.mlir"


@pytest.fixture
def native(installed):
    return installed.site_packages / "moefuse" / "_native"


def test_is_small_and_serves_every_python(wheel):
    assert re.fullmatch(r"moefuse-[^-]+-py3-none-manylinux_[^-]+\.whl", wheel.name)
    assert wheel.stat().st_size < 32 << 20


def test_holds_every_module_and_notice(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    modules = (ROOT / "python").glob("moefuse/**/*.py")
    assert {str(module.relative_to(ROOT / "python")) for module in modules} <= names
    notices = {name.rpartition("/")[2] for name in names if "/licenses/notices/" in name}
    assert {notice.name for notice in (ROOT / "notices").iterdir()} <= notices


def test_source_archive_holds_no_build_output(source_archive):
    with tarfile.open(source_archive) as archive:
        names = [name.partition("/")[2] for name in archive.getnames()]
    assert "CMakeLists.txt" in names
    assert not [name for name in names if re.match(r"(build|dist|\.venv|.*/_native)\b", name)]


def test_backend_is_pinned_alike_for_pip_and_dev():
    backend = PYPROJECT["build-system"]["requires"][0]
    assert backend in (ROOT / "requirements" / "wheel.txt").read_text().split()


def test_binaries_need_only_the_system_libraries(native):
    binaries = [*native.glob("bin/*"), *native.glob("lib/*.so")]
    assert native / "lib" / "libmoefuse.so" in binaries
    system = r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z)\.so.*"
    for binary in binaries:
        for name, path in re.findall(r"(\S+) => (.*)", run("ldd", binary, env={})):
            is_bundled = path.startswith(str(native.parents[1]))
            assert is_bundled or re.fullmatch(system, name), f"{binary.name} needs {path}"


def test_libraries_export_only_their_own_symbols(native):
    for library in "libmoefuse.so", "libmoefuse_rt.so":
        symbols = run("nm", "-DCj", "--defined-only", native / "lib" / library).splitlines()
        assert symbols
        assert not [symbol for symbol in symbols if not symbol.startswith("moefuse")]


def test_readme_example_runs_after_a_move(with_torch, wheel):
    with_torch.install("--no-index", wheel)
    moved = Environment(with_torch.path.rename(with_torch.path.with_name("moved here")))
    check_packages = f"""
assert moefuse.__version__ == {PYPROJECT["project"]["version"]!r}
loaded = open("/proc/self/maps").read()
assert "libMLIR" not in loaded and "libLLVM" not in loaded
assert "/usr/local/cuda" not in "".join(line for line in loaded.splitlines() if "nvrtc" in line)
"""
    moved.run_python(read_example() + COMPILE_KERNELS + check_packages)
    # pip wrote the old path into the script's first line.
    moved.run(moved.python, moved.path / "bin" / "moe-opt", SWIGLU)


def test_every_tool_is_a_command(installed, native):
    for tool in native.glob("bin/*"):
        assert installed.run(tool.name, "--version") == installed.run(tool, "--version")


def test_moe_opt(installed):
    assert "moe.fused" in installed.run("moe-opt", SWIGLU, "--moe-fuse=target=sm_90a")


def test_moe_run(installed):
    installed.run("moe-run", SWIGLU, "--verify")


def test_moe_compile(installed, native, tmp_path):
    """For a GPU, so it must find NVRTC without Python's help."""
    layer = ROOT / "examples" / "aot" / "layer.mlir"
    installed.run("moe-compile", layer, "--target=sm_90a", "-o", tmp_path / "layer.o")
    assert "moefuse_rt_" in run("nm", "--undefined-only", tmp_path / "layer.o")
    assert native.joinpath("lib").samefile(
        installed.run("moe-compile", "--print-runtime-dir").strip()
    )


def test_torch_compile_finds_the_backend(installed):
    source = "import torch._dynamo; print(torch._dynamo.lookup_backend('moefuse').__module__)"
    assert "moefuse.inductor" in installed.run_python(source).splitlines()[-1]


def test_moe_lsp_server(installed):
    request = '{"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"capabilities": {}}}'
    shutdown = '{"jsonrpc": "2.0", "id": 1, "method": "shutdown"}'
    leave = '{"jsonrpc": "2.0", "method": "exit"}'
    session = "".join(f"{message}\n// -----\n" for message in (request, shutdown, leave))
    assert "hoverProvider" in installed.run("moe-lsp-server", "--lit-test", input=session)


def test_cmake_package(installed, tmp_path):
    prefix = installed.run("moefuse-config", "--prefix").strip()
    project = ROOT / "test" / "Package" / "Inputs" / "c-user"
    run("cmake", project, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", f"-DEXAMPLE={SWIGLU}")
    run("cmake", "--build", tmp_path)
    assert "21 4300 6500" in installed.run(tmp_path / "compile-and-run")
    found = f"MoEFuse_DIR:PATH={installed.run('moefuse-config', '--cmake-dir')}"
    assert found in (tmp_path / "CMakeCache.txt").read_text()
