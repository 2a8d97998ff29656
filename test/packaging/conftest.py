"""These tests take what `./dev wheel` left in dist/."""

import pytest

pytest.register_assert_rewrite("environments")

from environments import ROOT, Environment  # noqa: E402


def find_distribution(pattern):
    files = list((ROOT / "dist").glob(pattern))
    assert len(files) == 1, f"expected one dist/{pattern}, but found {files}; run ./dev wheel"
    return files[0]


@pytest.fixture(scope="session")
def wheel():
    return find_distribution("moefuse-*.whl")


@pytest.fixture(scope="session")
def source_archive():
    return find_distribution("moefuse-*.tar.gz")


@pytest.fixture
def with_torch(tmp_path):
    environment = Environment.create(tmp_path / "venv")
    environment.borrow("torch")
    return environment


@pytest.fixture(scope="session")
def installed(tmp_path_factory, wheel):
    """The wheel and PyTorch alone, without even NumPy."""
    root = tmp_path_factory.mktemp("installed")
    environment = Environment.create(root / "venv")
    environment.borrow("torch")
    environment.install("--no-index", wheel)
    return environment
