import pytest


@pytest.fixture(autouse=True)
def default_fixtures(without_analysis):
    """Apply `without_analysis` to every test in this directory."""
