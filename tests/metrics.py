"""A pytest plugin for benchmarks and soak tests: it records metrics and enforces their targets.

A test that misses a target runs to its end, so that all its metrics are measured, and then fails.
The terminal summary lists every metric as a Markdown table.
"""

from typing import NamedTuple

import pytest


class Metric(NamedTuple):
    """A measured value and its target, which is the closed range from `minimum` to `maximum`."""

    name: str
    value: float | str
    unit: str = ""
    minimum: float | None = None
    maximum: float | None = None

    @property
    def meets_target(self):
        """Whether `value` is within the bounds that are set. NaN meets no bound."""
        above_minimum = self.minimum is None or self.value >= self.minimum
        return above_minimum and (self.maximum is None or self.value <= self.maximum)

    def format_row(self):
        """Return the metric as a row of a Markdown table: name, value, target."""
        bounds = (("≥", self.minimum), ("≤", self.maximum))
        formatted_target = ", ".join(
            f"{operator_symbol} {bound:,g}"
            for operator_symbol, bound in bounds
            if bound is not None
        )
        formatted_value = f"{format_value(self.value)} {self.unit}".strip()
        status_suffix = "" if self.meets_target else " MISSED"
        return f"| {self.name} | {formatted_value} | {formatted_target}{status_suffix} |"


METRICS_KEY = pytest.StashKey[list[Metric]]()


def format_value(value):
    """Return `value` as text: a float under 1,000 has 3 significant digits."""
    if isinstance(value, str):
        return value
    return f"{value:.3g}" if isinstance(value, float) and abs(value) < 999 else f"{value:,.0f}"


@pytest.fixture
def record_metric(request):
    """A function that takes the fields of a `Metric`, and records it for the current test."""

    def append_metric(*metric_fields, **bounds):
        metric = Metric(*metric_fields, **bounds)
        for stash in (request.node.stash, request.config.stash):
            stash.setdefault(METRICS_KEY, []).append(metric)

    return append_metric


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    hook_result = yield
    missed_metrics = [
        metric for metric in item.stash.get(METRICS_KEY, []) if not metric.meets_target
    ]
    if missed_metrics:
        pytest.fail("\n".join(map(Metric.format_row, missed_metrics)), pytrace=False)
    return hook_result


def pytest_terminal_summary(terminalreporter, config):
    if metrics := config.stash.get(METRICS_KEY, []):
        terminalreporter.section("metrics")
        terminalreporter.write_line("| Metric | Measured | Target |\n|---|---|---|")
        for metric in metrics:
            terminalreporter.write_line(metric.format_row())
