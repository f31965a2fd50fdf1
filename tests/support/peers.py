"""Runs the benchmark tools in the `tools` directory next to the public data."""

import json
import subprocess
import sys

import pytest


def run_tool(data_directory, script_name, *arguments):
    """Run `script_name` with `arguments`, and return the parsed JSON output.

    Skips the test if the script is not in the `tools` sibling of `data_directory`.
    """
    script_path = data_directory.parent / "tools" / script_name
    if not script_path.is_file():
        pytest.skip(f"{script_name} is not in {script_path.parent}")
    command = [sys.executable, script_path, *map(str, arguments), "--json"]
    completed_process = subprocess.run(command, capture_output=True, text=True)
    assert completed_process.returncode == 0, completed_process.stdout + completed_process.stderr
    return json.loads(completed_process.stdout.splitlines()[-1])
