import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.servers import Postgres, Redis
from tests.support.site import Site

pytest_plugins = ["tests.fakes.fixtures", "tests.support.browser"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# The threshold of the `crowdsem` command. A test process has a large heap, which is slow to scan.
gc.set_threshold(100_000)

# Dummy credentials override the shell's, so that no test can use a real AWS account.
os.environ |= {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@pytest.fixture(scope="session")
def data_directory():
    """The directory of the public corpora and annotations."""
    directory = os.environ.get("CROWDSEM_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("the public data is missing: set CROWDSEM_TEST_DATA to its directory")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture
def site(tmp_path):
    """An empty site in a temporary directory. No server is running."""
    with Site(tmp_path / "site") as new_site:
        yield new_site


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request, django_db_modify_db_settings):
    from django.conf import settings

    database_settings = settings.DATABASES["default"]
    if database_settings["ENGINE"].endswith("postgresql"):
        database_settings["PORT"] = request.getfixturevalue("postgres").port


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        fixture_names = set(item.fixturenames)
        # Browser tests do not depend on the database backend, so they run on SQLite only.
        if "browser" not in fixture_names and (
            item.get_closest_marker("django_db") or fixture_names & {"db", "transactional_db"}
        ):
            item.add_marker(pytest.mark.database)
