"""Times contenders in turns, so that all meet the same clocks and the same power limit."""

import math
import statistics
import time
from collections.abc import Callable, Mapping

import torch

#: Long enough to reach the power limit. Short bursts read faster than a training run ever is.
TURN_SECONDS = 0.15
#: After one more, which heats the card.
ROUNDS = 5
# The launches of a burst must fit in the driver's queue, or the host would wait for the device.
_HOST_BURSTS, _BURST_CALLS = 5, 20


def synchronize(device: str) -> None:
    torch.get_device_module(device).synchronize()


def _time_calls(call: Callable[[], object], count: int, device: str) -> float:
    synchronize(device)
    start = time.perf_counter()
    for _ in range(count):
        call()
    synchronize(device)
    return (time.perf_counter() - start) / count


def time_host(call: Callable[[], object], device: str) -> float:
    """The microseconds until a warm call returns."""
    times = []
    for _ in range(_HOST_BURSTS):
        synchronize(device)
        for _ in range(_BURST_CALLS):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def race(calls: Mapping[str, Callable[[], object]], device: str) -> dict[str, list[float]]:
    """The milliseconds of one call, for each contender in each round."""
    latest = {}
    for name, call in calls.items():
        call()
        latest[name] = _time_calls(call, 3, device)
    rounds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + ROUNDS):
        for name, call in calls.items():
            latest[name] = _time_calls(call, math.ceil(TURN_SECONDS / latest[name]), device)
            rounds[name].append(1e3 * latest[name])
    return {name: times[1:] for name, times in rounds.items()}
