"""Measurement of wall-clock time and peak memory."""

import subprocess
import sys
from time import perf_counter

# A child's peak memory starts from its parent's, so a small wrapper process starts it.
WRAPPER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak / (1e6 if sys.platform == "darwin" else 1e3))
"""


def run_crowdsem(*arguments):
    """Run `crowdsem` with `arguments`, and return its wall-clock seconds and peak megabytes."""
    command = [sys.executable, "-m", "annotate", *arguments]
    return tuple(
        map(
            float, subprocess.check_output([sys.executable, "-c", WRAPPER_SCRIPT, *command]).split()
        )
    )


def measure_time(function):
    """Call `function`, and return the wall-clock seconds and its result."""
    start_time = perf_counter()
    return_value = function()
    return perf_counter() - start_time, return_value
