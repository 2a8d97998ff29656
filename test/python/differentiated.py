"""Differentiates MLIR text and runs its functions on the CPU, through the C API alone."""

import ctypes
import json

import torch

from moefuse import _capi

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "i32": torch.int32, "i64": torch.int64}


def spell_type(tensor, has_rows=True):
    extents = ["?", *tensor.shape[1:]] if has_rows else tensor.shape
    element = next(name for name, dtype in DTYPES.items() if dtype == tensor.dtype)
    return f"tensor<{''.join(f'{extent}x' for extent in extents)}{element}>"


def _describe_tensors(tensors):
    """An array of moefuse_rt_tensor."""
    rows = []
    for tensor in tensors:
        padding = [0] * (_capi.MAX_RANK - tensor.dim())
        rows.append([tensor.data_ptr(), *tensor.shape, *padding, *tensor.stride(), *padding])
    return torch.tensor(rows)


def train(source, values, flags=""):
    """Runs all stages in order. Returns `values` and all their results, by name."""
    library, program, text = _capi._load_library(), ctypes.c_void_p(), source.encode()
    flags = f"target=cpu differentiate=true keep-primal=false {flags}".encode()
    assert not library.moefuse_compile(text, len(text), flags, program), (
        library.moefuse_last_error().decode()
    )
    values = dict(values)
    functions = json.loads(library.moefuse_program_describe(program))["functions"]
    for index, function in enumerate(functions):
        arguments = [values[argument["name"]] for argument in function["arguments"]]
        results = {}
        for result in function["results"]:
            shape = [
                len(arguments[extent["rows_of"]]) if isinstance(extent, dict) else extent
                for extent in result["shape"]
            ]
            results[result["name"]] = torch.full(shape, -77, dtype=DTYPES[result["dtype"]])
        tensors = _describe_tensors([*arguments, *results.values()])
        assert not library.moefuse_program_run(program, index, tensors.data_ptr(), None, 0, None), (
            library.moefuse_last_error().decode()
        )
        values |= results
    library.moefuse_program_destroy(program)
    return values


def differentiate_pointwise(cases):
    """The gradients of many activations, from one compilation.

    A case is (formula, inputs, output gradient), with lists of numbers. The formula is a name, or
    the lines of a region that computes %y from %x0, %x1, ... Returns each case's input gradients.
    """
    matrix = "tensor<?x1xf32>"
    values, lines = {}, []
    for case, (formula, inputs, gradient) in enumerate(cases):
        names = [f"in{case}_{index}" for index in range(len(inputs))]
        for name, column in zip([*names, f"out{case}.grad"], [*inputs, gradient], strict=True):
            values[name] = torch.as_tensor(column, dtype=torch.float32).reshape(-1, 1).clone()
        parameters = ", ".join(f"%{name}: {matrix}" for name in names)
        lines.append(
            f'func.func @f{case}({parameters}) -> ({matrix} {{moe.name = "out{case}"}}) {{'
        )
        operands = ", ".join(f"%{name}" for name in names)
        op = f"({operands}) : ({', '.join([matrix] * len(names))}) -> {matrix}"
        if isinstance(formula, str):
            lines.append(f"%out = moe.activation {formula}{op}")
        else:
            arguments = ", ".join(f"%x{index}: f32" for index in range(len(names)))
            lines += [f"%out = moe.activation {op} {{", f"^bb0({arguments}):", *formula]
            lines.append("moe.yield %y : f32 }")
        lines.append(f"return %out : {matrix} }}")
    values = train("\n".join(lines), values)
    return [
        [values[f"in{case}_{index}.grad"].flatten() for index in range(len(inputs))]
        for case, (_, inputs, _) in enumerate(cases)
    ]
