"""Django settings for tests, isolated from the developer's site, database and credentials."""

import atexit
import os
import shutil
import tempfile

for variable_name in ("CROWDSEM_URL", "CROWDSEM_SECRET_KEY", "DATABASE_URL", "REDIS_URL"):
    os.environ.pop(variable_name, None)
os.environ["CROWDSEM_HOME"] = _home_directory = tempfile.mkdtemp(prefix="crowdsem-test-")
atexit.register(shutil.rmtree, _home_directory, ignore_errors=True)

from annotate.settings import *  # noqa: E402, F403
from annotate.settings import ALLOWED_HOSTS, DATABASES  # noqa: E402

if os.environ.get("CROWDSEM_TEST_DATABASE") == "postgresql":
    # conftest.py sets the port after it starts the server.
    DATABASES["default"] |= {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": "postgres",
        "USER": "postgres",
        "HOST": "127.0.0.1",
        "PORT": 1,
        "OPTIONS": {"options": "-c synchronous_commit=off"},
    }
else:
    DATABASES["default"]["TEST"] = {"NAME": f"{_home_directory}/test.sqlite3"}

ALLOWED_HOSTS += ["testserver"]
BROKER_URL = "memory://"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
