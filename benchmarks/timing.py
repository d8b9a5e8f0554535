"""Timing and reporting."""

import time

import numpy as np
import torch

_SLOW = 10  # seconds: a call that takes longer runs once
_BUDGET = 6  # seconds for one call's repeats, beyond the first three


def side_by_side(*calls, repeats=9):
    """Return each call's warm median time in seconds.

    The calls take turns, so a slow spell of the machine falls on all of them. A short call runs
    twice a turn and the second run counts: the first pays for the threads of the call before.
    """
    times = [[] for _ in calls]
    for turn in range(repeats):
        for call, record in zip(calls, times, strict=True):
            if record and (record[0] > _SLOW or (turn >= 3 and sum(record) > _BUDGET)):
                continue
            seconds = once(call)[0]
            record.append(once(call)[0] if seconds < 0.5 else seconds)
    return [float(np.median(record)) for record in times]


def once(call):
    """Return the seconds that one call takes, and its result."""
    start = _clock()
    result = call()
    return _clock() - start, result


def _clock():
    """Return the time once the GPU, if one is in use, has finished its queue."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def ms(seconds):
    return f"{seconds * 1e3:,.{0 if seconds >= 0.1 else 1 if seconds >= 1e-3 else 3}f}"


def times(ratio):
    return f"{ratio:.{0 if ratio >= 10 else 1}f}x"


def heading(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def summary(ratios):
    mean = np.exp(np.log(ratios).mean())
    print(f"\nGeometric mean {times(mean)}, least {times(min(ratios))}.", flush=True)
