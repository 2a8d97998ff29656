"""Generates text with a model of transformers, on its default experts and then on moefuse's."""

import argparse
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import moefuse.transformers


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--prompt", default="The three largest planets are")
    parser.add_argument("--tokens", type=int, default=12, help="how many to generate")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", default="bfloat16", choices=("bfloat16", "float16", "float32"))
    options = parser.parse_args(argv)

    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    model: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
    model.to(options.device)
    prompt = tokenizer(options.prompt, return_tensors="pt").to(options.device)

    def generate(implementation: str) -> torch.Tensor:
        """Returns the logits of the first new token."""
        model.set_experts_implementation(implementation)
        output = model.generate(
            **prompt,
            max_new_tokens=options.tokens,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
        print(f"{implementation}: {tokenizer.decode(output.sequences[0])!r}")
        logits: torch.Tensor = output.logits[0]
        return logits

    default = generate("grouped_mm")
    report = moefuse.explain(generate, "moefuse")
    difference = (report.result - default).norm() / default.norm()
    print(f"fused: {report.fused}; the first logits differ by {difference:.1e} of their norm")


if __name__ == "__main__":
    main()
