"""One process of the startup suite: `python -m bench.first_call SHAPE DEVICE` prints JSON."""

import json
import statistics
import sys
import time
from typing import Any

import torch

from .shapes import BY_NAME
from .timing import synchronize
from .workload import FORMULAS, check_result, compute_reference, make_inputs

# Their launches must fit in the driver's queue, or the host would wait for the device.
_WARM_CALLS = 100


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
    check_result("moefuse", result, compute_reference(inputs, formula), 1e-2)

    from .common import NAMED

    def time_host(activation: Any) -> float:
        times = []
        synchronize(device)
        for _ in range(_WARM_CALLS):
            start = time.perf_counter()
            moefuse.grouped_mlp(**vars(inputs), activation=activation)
            times.append(time.perf_counter() - start)
        return 1e6 * statistics.median(times)

    return {
        "seconds": seconds,
        "host_us_named": time_host(NAMED[shape.activation]),
        "host_us_traced": time_host(formula),
    }


if __name__ == "__main__":
    with torch.no_grad():
        print(json.dumps(measure(*sys.argv[1:])))
