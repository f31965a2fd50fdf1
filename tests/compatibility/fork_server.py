"""Runs `crowdsem` commands in forked processes, so that libraries are imported only once.

Each line of standard input is a JSON object with the keys `arguments`, `environment`, `directory`
and `output_prefix`. The command's streams go to `output_prefix` + ".out" and ".err", and its exit
code is printed.
"""

import gc
import importlib
import json
import os
import runpy
import sys
from pathlib import Path

PRELOADED_MODULES = (
    "celery.app.base",
    "click",
    "django.db.migrations.executor",
    "django.template.defaultfilters",
    "httpx",
    "pandas",
    "pydantic.main",
    "scipy.stats",
)


def run_command(arguments, environment, directory, output_prefix):
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    stream_specs = {
        0: (os.devnull, "r"),
        1: (f"{output_prefix}.out", "w"),
        2: (f"{output_prefix}.err", "w"),
    }
    for file_descriptor, (path, open_mode) in stream_specs.items():
        with Path(path).open(open_mode) as stream_file:
            os.dup2(stream_file.fileno(), file_descriptor)
    sys.argv = ["crowdsem", *arguments]
    runpy.run_module("annotate", run_name="__main__")


def serve_requests():
    for module_name in PRELOADED_MODULES:
        importlib.import_module(module_name)
    gc.freeze()  # Otherwise each child scans every preloaded object when it exits.
    for request_line in sys.stdin:
        if not (process_id := os.fork()):
            run_command(**json.loads(request_line))
            return
        print(os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]), flush=True)


if __name__ == "__main__":
    serve_requests()
