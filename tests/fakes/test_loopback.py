import os
import subprocess
import sys

import pytest

from tests.fakes.loopback import SUBPROCESS_ENVIRONMENT


@pytest.mark.parametrize(
    ("host", "is_blocked"), [("127.0.0.1", False), ("elsewhere.invalid", True)]
)
def test_a_subprocess_may_connect_only_to_loopback(host, is_blocked):
    # This raises the event that a connection would, and opens no socket.
    script = f"import sys; sys.audit('socket.connect', None, ({host!r}, 80))"

    completed_process = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | SUBPROCESS_ENVIRONMENT, capture_output=True
    )

    assert (b"a test tried to reach" in completed_process.stderr) == is_blocked
