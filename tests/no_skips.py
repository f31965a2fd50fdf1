"""A pytest plugin: if CROWDSEM_NO_SKIPS is set, as in CI, a skipped test fails."""

import os

import pytest


def fail_if_skipped(report):
    """Return `report`, with the outcome "failed" if it was skipped and skips are not allowed."""
    if report.skipped and os.environ.get("CROWDSEM_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skips are not allowed: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))
