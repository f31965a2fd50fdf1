"""A benchmark fails if and only if it misses a target."""

import subprocess
import sys
from pathlib import Path

BENCHMARK_SOURCE = """
def test_within_bounds(record_metric):
    record_metric("rate", 6.0, "/s", minimum=6, maximum=7)
    record_metric("scores", "0.9 / 0.8")

def test_below_minimum(record_metric):
    record_metric("speedup", 5.9, "x", minimum=6)
    record_metric("later metric", 1_234.5, "MB")

def test_above_maximum(record_metric):
    record_metric("errors", 1, maximum=0)

def test_not_a_number(record_metric):
    record_metric("ratio", float("nan"), maximum=1)
"""


def test_a_missed_target_fails_its_benchmark_after_all_metrics_are_recorded(tmp_path):
    (tmp_path / "test_example.py").write_text(BENCHMARK_SOURCE)
    environment = {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONUTF8": "1"}
    command = [sys.executable, "-m", "pytest", "-v", "--disable-plugin-autoload"]

    pytest_output = subprocess.run(
        [*command, "-p", "tests.metrics"], cwd=tmp_path, env=environment, capture_output=True
    ).stdout.decode()

    assert "test_within_bounds PASSED" in pytest_output
    assert "3 failed, 1 passed" in pytest_output
    assert "| speedup | 5.9 x | ≥ 6 MISSED |" in pytest_output
    assert "| later metric | 1,234 MB |  |" in pytest_output
