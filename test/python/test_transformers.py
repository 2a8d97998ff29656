"""experts_implementation="moefuse" in the ways that models are used."""

import copy
import json
import runpy
import warnings
from pathlib import Path

import pytest
import torch
from cases import ROOT, run_python
from reference import TOLERANCES
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint
from transformers_cases import (
    EXPERTS,
    assert_near,
    assert_same_step,
    check_module,
    make_inputs,
    make_model,
    make_module,
    make_tokens,
    run_fused,
    select,
    take_step,
    train,
    transformers,
)

import moefuse

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
QWEN3 = "qwen3_moe", "Qwen3MoeExperts"
GPT_OSS = "gpt_oss", "GptOssExperts"
NEMOTRON = "nemotron_h", "NemotronHExperts"
# The eager form rounds after each op, so it errs as much as moefuse may.
AGAINST_EAGER = {dtype: 2 * tolerance for dtype, tolerance in TOLERANCES.items()}


@pytest.mark.parametrize("kind", [QWEN3, GPT_OSS, NEMOTRON], ids=lambda kind: kind[0])
def test_bf16(device, kind):
    module = make_module(*kind).to(device, BF16)
    # Out of reach, since a value that rounds across a clamp gets another gradient altogether.
    module.limit = 1e3
    check_module(module, make_inputs(BF16, device, tokens=300), AGAINST_EAGER[BF16])


def test_fp16_with_routing_weights_in_f32():
    x, ids, weights = make_inputs(F16)
    check_module(make_module(*QWEN3).half(), (x, ids, weights.float()), AGAINST_EAGER[F16])


def test_autocast():
    with torch.autocast("cpu", BF16):
        check_module(make_module(*QWEN3), tolerance=AGAINST_EAGER[BF16])


def test_an_input_of_another_dtype_is_cast_as_by_default():
    x, ids, weights = make_inputs(BF16)
    inputs = x.float(), ids, weights
    check_module(make_module(*QWEN3).bfloat16(), inputs, AGAINST_EAGER[BF16], "grouped_mm")


def test_slots_of_other_ranks_add_nothing():
    x, ids, weights = make_inputs()
    ids[::3, 0] = ids[1] = EXPERTS
    module = make_module(*GPT_OSS)
    module._is_expert_parallel = True
    check_module(module, (x, ids, weights * (ids < EXPERTS)), against="grouped_mm")


def test_a_norm_after_each_expert():
    """Later versions of transformers have such classes."""
    module, (x, ids, weights) = select(make_module(*QWEN3), "eager"), make_inputs()

    def normalize(y, ids):
        return torch.nn.functional.normalize(y) * (1 + ids[:, None])

    slots = [module(x, each[:, None], torch.ones(len(x), 1)) for each in ids.T]
    want = sum(
        normalize(y, i) * w[:, None] for y, i, w in zip(slots, ids.T, weights.T, strict=True)
    )
    module.has_post_expert_norm, module._apply_post_expert_norm = True, normalize
    with torch.no_grad():
        assert_near(run_fused(select(module, "moefuse"), x, ids, weights), want, TOLERANCES[F32])


def test_a_flag_of_a_later_transformers_is_not_ignored(monkeypatch):
    monkeypatch.setitem(moefuse.transformers._experts.UNKNOWN_FLAGS, "scales_input", False)
    module = select(make_module(*QWEN3), "moefuse")
    module.scales_input = True
    with pytest.raises(NotImplementedError, match="Qwen3MoeExperts, which has scales_input=True"):
        module(*make_inputs())


def test_no_tokens():
    module = select(make_module(*QWEN3), "moefuse")
    results = run_fused(take_step, module, *make_inputs(tokens=0))
    assert results["y"].shape == (0, 64)
    assert not results["down_proj"].any()


class LowRank(torch.nn.Module):
    """As in PEFT, the weight is a new tensor at each call."""

    def __init__(self, weight):
        super().__init__()
        experts, rows, columns = weight.shape
        self.a = torch.nn.Parameter(torch.randn(experts, rows, 2))
        self.b = torch.nn.Parameter(torch.randn(experts, 2, columns))

    def forward(self, weight):
        return weight + 0.1 * self.a @ self.b


def test_lora():
    module = make_module(*QWEN3).requires_grad_(False)
    for name in ("gate_up_proj", "down_proj"):
        parametrize.register_parametrization(module, name, LowRank(getattr(module, name)))
    check_module(module)
    module.parametrizations.down_proj[0].a.data.neg_()
    check_module(module)


def test_weights_are_saved_for_backward_where_they_lie():
    module, addresses = select(make_module(*GPT_OSS), "moefuse"), set()
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: addresses.add(tensor.data_ptr()) or tensor, lambda tensor: tensor
    ):
        take_step(module, *make_inputs())
    assert {module.gate_up_proj.data_ptr(), module.down_proj.data_ptr()} <= addresses


def test_codes_without_scales_are_an_error():
    module = select(make_module(*QWEN3), "moefuse").to(torch.float8_e4m3fn)
    with pytest.raises(TypeError, match=r"w1 must have dtype .*float8_e4m3fn"):
        module(*make_inputs())


def test_experts_that_bypass_the_hook_are_warned_of():
    sizes = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 1, "pad_token_id": 0}

    def build(kind, implementation):
        config = transformers.AutoConfig.for_model(kind, **sizes)
        with torch.device("meta"):
            transformers.AutoModel.from_config(config, experts_implementation=implementation)

    with pytest.warns(UserWarning, match='"moefuse" has no effect on Llama4TextMoe'):
        build("llama4_text", "moefuse")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        build("llama4_text", "eager")
        build("llama", "moefuse")
        block = make_model(experts_implementation="moefuse").model.layers[0].mlp
        # As PEFT wraps them.
        original, block.experts = block.experts, torch.nn.Sequential(block.experts)
        block.experts = original
    # As a quantizer replaces them.
    with pytest.warns(UserWarning, match="has no effect on PackedExperts"):
        block.experts = type("PackedExperts", (torch.nn.Module,), {})()


def load(directory, **arguments):
    return transformers.AutoModelForCausalLM.from_pretrained(directory, **arguments)


def test_loading_switching_and_saving(tmp_path):
    make_model().save_pretrained(tmp_path / "first")
    model, tokens = load(tmp_path / "first", experts_implementation="moefuse"), make_tokens()
    got = run_fused(train, model, tokens)
    model.save_pretrained(tmp_path / "second")
    for path in (tmp_path / "first").iterdir():
        assert path.read_bytes() == (tmp_path / "second" / path.name).read_bytes()

    model.set_experts_implementation("eager")
    report = moefuse.explain(train, model, tokens)
    assert not report.ir
    assert_same_step(got, report.result)
    model.set_experts_implementation("moefuse")
    assert run_fused(copy.deepcopy(model), tokens).logits.equal(got["y"])


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_gradient_checkpointing(is_reentrant):
    model, tokens = make_model(experts_implementation="eager").train(), make_tokens()
    want = train(model, tokens)
    model.set_experts_implementation("moefuse")
    model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    assert_same_step(run_fused(train, model, tokens), want)


def generate(model, tokens, **arguments):
    output = model.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=4,
        output_logits=True,
        return_dict_in_generate=True,
        **arguments,
    )
    return output.sequences, torch.stack(output.logits, dim=1)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_generate(device, is_compiled):
    """A GPU compiles as transformers does by default, with Inductor and CUDA graphs."""
    dtype = F32 if device == "cpu" else BF16
    # Every token takes every expert, so that no rounding can change the routing.
    model = make_model(experts_implementation="moefuse", num_experts=2).to(device, dtype).eval()
    tokens, arguments = make_tokens(device), {}
    if is_compiled:
        torch.compiler.reset()
        on_cpu = {"backend": "eager", "mode": None} if device == "cpu" else {}
        config = transformers.CompileConfig(fullgraph=True, **on_cpu)
        config._compile_all_devices = True
        arguments = {"cache_implementation": "static", "compile_config": config}
    sequences, logits = run_fused(generate, model, tokens, **arguments)
    assert hasattr(model, "_compiled_call") == is_compiled

    model.set_experts_implementation("eager")
    want = model(sequences[:, :-1]).logits[:, -logits.shape[1] :]
    assert_near(logits, want, 2 * AGAINST_EAGER[dtype])


class Checkpointed(torch.nn.Sequential):
    def forward(self, *inputs):
        return checkpoint(self[0], *inputs, use_reentrant=False)


def test_compiled_training_with_checkpointing():
    module = make_module(*QWEN3)
    want = take_step(Checkpointed(select(module, "eager")), *make_inputs())
    torch.compiler.reset()
    model = Checkpointed(select(module, "moefuse"))
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert_same_step(run_fused(take_step, compiled, *make_inputs()), want)


def test_the_example(tmp_path, capsys):
    from tokenizers import Tokenizer, models

    make_model().save_pretrained(tmp_path)
    words = Tokenizer(models.WordLevel({f"w{index}": index for index in range(96)}, "w0"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path)
    example = runpy.run_path(ROOT / "examples" / "generate.py")
    example["main"]([str(tmp_path), "--device", "cpu", "--dtype", "float32", "--tokens", "3"])
    default, mine, summary = capsys.readouterr().out.splitlines()
    assert mine.removeprefix("moefuse") == default.removeprefix("grouped_mm")
    assert summary.startswith("fused: True")


def test_expert_and_tensor_parallelism(tmp_path):
    make_model().save_pretrained(tmp_path)
    script = Path(__file__).with_name("transformers_ranks.py")
    run_python(script, tmp_path, CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS=1)
    for rank in range(2):
        shapes = json.loads((tmp_path / f"rank{rank}.json").read_text())
        assert shapes == [[2, 64, 48], [4, 64, 24]]
