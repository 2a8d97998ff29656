"""The wheel beside a PyTorch that was built without CUDA, which conda-forge has."""

import shutil

import pytest
from environments import Environment, read_example, run

CHECK_WITHOUT_CUDA = """
assert torch.version.cuda is None
import moefuse.nn
assert moefuse.nn.GroupedLinear(2, 8, 8).weight0.device.type == "cpu"

def layer(*arguments):
    return moefuse.experts(*arguments, activation=lambda gate, up: F.mish(gate) * up)

arguments = x, w1, w2, ids, weights
assert moefuse.explain(layer, *arguments, target="sm_90a").fused
assert torch.equal(torch.compile(layer, backend="aot_eager", fullgraph=True)(*arguments), y)
"""


def test_readme_example(tmp_path, wheel):
    if not shutil.which("micromamba"):
        pytest.fail("micromamba is not on the PATH")
    environment = Environment(tmp_path / "environment")
    create = "micromamba", "create", "--yes", "--channel=conda-forge", "--prefix", environment.path
    run(*create, "python=3.12", "pytorch-cpu=2.13.0")
    environment.install(wheel)
    environment.run_python(read_example() + CHECK_WITHOUT_CUDA)
    shutil.rmtree(environment.path)
