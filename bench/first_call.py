"""One process of the startup suite: `python -m bench.first_call SHAPE DEVICE` prints JSON."""

import json
import sys
import time

import torch

from .shapes import BY_NAME
from .timing import synchronize, time_host
from .workload import FORMULAS, TOLERANCE, check_result, compute_reference, make_inputs


def measure(shape_name: str, device: str) -> dict[str, float]:
    shape = BY_NAME[shape_name]
    inputs, formula = make_inputs(shape, device), FORMULAS[shape.activation]
    synchronize(device)

    start = time.perf_counter()
    import moefuse

    # A function rather than a named activation, so that tracing is included.
    result = moefuse.grouped_mlp(**vars(inputs), activation=formula)
    synchronize(device)
    seconds = time.perf_counter() - start
    check_result("moefuse", result, compute_reference(inputs, formula), TOLERANCE)

    from .common import NAMED, bind

    return {
        "seconds": seconds,
        "host_us_named": time_host(bind(inputs, NAMED[shape.activation]), device),
        "host_us_traced": time_host(bind(inputs, formula), device),
    }


if __name__ == "__main__":
    with torch.no_grad():
        print(json.dumps(measure(*sys.argv[1:])))
