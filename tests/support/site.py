"""A crowdsem site in subprocesses, controlled through its command line and HTTP."""

import csv
import io
import os
import re
import subprocess
import sys

import httpx

from tests.fakes.loopback import SUBPROCESS_ENVIRONMENT
from tests.support.servers import find_free_port, wait_until

PASSWORD = "correct horse battery"
WAIT_FOR_JOBS_SCRIPT = """
from annotate.models.jobs import Job
from tests.support.servers import wait_until
unfinished = Job.objects.filter(state__in=["waiting", "running"])
wait_until(lambda: Job.objects.exists() and not unfinished.exists(), 600, "the jobs")
failed = list(Job.objects.filter(state="failed").values_list("kind", "message"))
assert not failed, failed
"""


class Site:
    """A site with the home directory `home`. As a context manager, it stops its processes."""

    def __init__(self, home, **environment):
        self.home, self.port = home, find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = {"CROWDSEM_HOME": str(home), "CROWDSEM_URL": self.url} | environment
        self.log = home.with_suffix(".log")
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def environment(self):
        inherited_variables = {
            variable_name: variable_value
            for variable_name, variable_value in os.environ.items()
            if "DJANGO" not in variable_name
        }
        return inherited_variables | SUBPROCESS_ENVIRONMENT | self.settings

    def run(self, *arguments, check=True, input=None):
        """Run `crowdsem` with `arguments` and `input` on stdin, and return the CompletedProcess.

        If `check` is true, assert that the exit code is 0.
        """
        command = [sys.executable, "-m", "annotate", *map(str, arguments)]
        completed_process = subprocess.run(
            command, env=self.environment, capture_output=True, encoding="utf-8", input=input
        )
        assert not check or completed_process.returncode == 0, completed_process.stderr
        return completed_process

    def run_python(self, python_source):
        """Run `python_source` with the site open, and return its standard output."""
        program = f"from annotate.site import open_site; open_site()\n{python_source}"
        completed_process = subprocess.run(
            [sys.executable, "-c", program], env=self.environment, capture_output=True, text=True
        )
        assert completed_process.returncode == 0, completed_process.stderr
        return completed_process.stdout

    def start(self, *arguments):
        """Start `crowdsem` with `arguments` in the background, and return the process."""
        command = [sys.executable, "-m", "annotate", *map(str, arguments)]
        with self.log.open("ab") as log_file:
            process = subprocess.Popen(
                command, env=self.environment, stdout=log_file, stderr=log_file
            )
        self.processes.append(process)
        return process

    def serve(self, *arguments, port=None):
        """Start `crowdsem serve` with `arguments`, and return the process once /health succeeds.

        `port` defaults to `self.port`.
        """
        process = self.start("serve", "--port", port or self.port, *arguments)
        self.wait_until_healthy(process, port)
        return process

    def wait_until_healthy(self, process, port=None):
        def is_healthy():
            assert process.poll() is None, self.log.read_text()
            try:
                return httpx.get(f"http://127.0.0.1:{port or self.port}/health").is_success
            except httpx.TransportError:
                return False

        wait_until(is_healthy, description="the site")

    def stop(self):
        for process in self.processes:
            process.terminate()
        while self.processes:
            self.processes.pop().wait()

    def launch(self, corpus_path, protocol, study_name, *launch_options):
        """Launch a batch from `corpus_path` in `study_name`, and return the first worker link.

        `protocol` is the value of `--protocol`, and `launch_options` are further arguments.
        """
        completed_process = self.run(
            "launch", corpus_path, "--protocol", protocol, "--name", study_name, *launch_options
        )
        return re.search(r"^Worker link: (\S+)$", completed_process.stdout, re.MULTILINE)[1]

    def export(self, study_name, format_name):
        """Export `study_name` in `format_name`, and return the CSV rows as dictionaries."""
        csv_text = self.run("export", study_name, "--format", format_name).stdout
        return list(csv.DictReader(io.StringIO(csv_text)))

    def wait_for_jobs(self):
        """Wait until at least one job exists and all have finished. Assert that none failed."""
        self.run_python(WAIT_FOR_JOBS_SCRIPT)
