"""The production stack without a Docker engine: the compose file, its commands and the proxy."""

import json
import os
import re
import secrets
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from annotate.demo import CORPUS_PATH
from tests.support.crowd import Crowd, assert_responses_stored
from tests.support.servers import find_executable, find_free_port, is_listening, wait_until
from tests.support.site import Site

REPOSITORY_ROOT = Path(__file__).parents[2]
REQUIRED_VARIABLES = {
    "CROWDSEM_DOMAIN": "crowdsem.example.org",
    "CROWDSEM_SECRET_KEY": secrets.token_hex(32),
    "POSTGRES_PASSWORD": secrets.token_hex(32),
}


def run_compose_config(compose_variables):
    has_plugin = shutil.which("docker") and not os.system("docker compose version >/dev/null 2>&1")
    compose_command = ["docker", "compose"] if has_plugin else [find_executable("docker-compose")]
    command = [*compose_command, "--env-file", os.devnull, "config", "--format", "json"]
    environment = {
        variable_name: os.environ[variable_name] for variable_name in ("PATH", "HOME")
    } | compose_variables
    return subprocess.run(
        command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def services():
    compose_process = run_compose_config(REQUIRED_VARIABLES)
    assert compose_process.returncode == 0, compose_process.stderr
    return json.loads(compose_process.stdout)["services"]


@pytest.mark.parametrize("missing_variable", REQUIRED_VARIABLES)
def test_no_secret_has_a_default(missing_variable):
    compose_process = run_compose_config(
        {
            variable_name: variable_value
            for variable_name, variable_value in REQUIRED_VARIABLES.items()
            if variable_name != missing_variable
        }
    )

    assert compose_process.returncode != 0
    assert missing_variable in compose_process.stderr


def test_every_service_has_a_health_check_and_only_the_proxy_publishes_ports(services):
    assert all(service["healthcheck"]["test"] for service in services.values())
    assert [service_name for service_name, service in services.items() if "ports" in service] == [
        "proxy"
    ]


def test_djangos_deployment_check_is_clean(services, site):
    service_environment = {
        variable_name: variable_value
        for variable_name, variable_value in services["web"]["environment"].items()
        if variable_value
    }
    command = [
        sys.executable,
        REPOSITORY_ROOT / "manage.py",
        "check",
        "--deploy",
        "--fail-level",
        "WARNING",
    ]

    check_process = subprocess.run(
        command, env=site.environment | service_environment, capture_output=True, text=True
    )

    assert check_process.returncode == 0, check_process.stderr


def test_the_commands_run_a_study_on_postgresql_and_redis(services, postgres, redis, tmp_path):
    crowdsem_services = {
        service_name: service for service_name, service in services.items() if "build" in service
    }
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with Site(
        tmp_path / "site", DATABASE_URL=postgres.create_database(), REDIS_URL=redis.url
    ) as site:

        def rewrite_address(text):
            return text.replace("0.0.0.0", "127.0.0.1").replace("8000", str(site.port))

        def is_healthy(service):
            check_command = rewrite_address(service["healthcheck"]["test"][1]).replace("$$", "$")
            image_environment = {"PATH": search_path, "DJANGO_SETTINGS_MODULE": "annotate.settings"}
            return not subprocess.run(
                check_command, shell=True, env=site.environment | image_environment
            ).returncode

        # The services start concurrently on an empty database; a lock serializes the migration.
        processes_by_service = {
            service_name: site.start(
                *map(rewrite_address, crowdsem_services[service_name]["command"][1:])
            )
            for service_name in crowdsem_services
        }
        site.wait_until_healthy(processes_by_service["web"])
        worker_url = site.launch(CORPUS_PATH, "genericity-argument", "Pilot", "--sample", 30)
        crowd = Crowd([worker_url]).run(3)

        assert_responses_stored(site, crowd, redundancy=3)
        site.wait_for_jobs()
        assert {service["command"][0] for service in crowdsem_services.values()} == {"crowdsem"}
        assert [
            service_name
            for service_name, service in crowdsem_services.items()
            if not is_healthy(service)
        ] == []


def test_the_proxy_serves_https_and_logs_no_link(tmp_path):
    proxy_port = find_free_port()
    with Site(tmp_path / "site", CROWDSEM_URL=f"https://localhost:{proxy_port}") as site:
        worker_url = site.launch(CORPUS_PATH, "genericity-argument", "Pilot")
        web_process = site.serve("--only", "web")
        local_options = (
            "admin off\ndefault_bind 127.0.0.1\nskip_install_trust\nauto_https disable_redirects"
        )
        caddyfile_text = (
            (REPOSITORY_ROOT / "Caddyfile")
            .read_text()
            .replace("web:8000", f"127.0.0.1:{site.port}")
        )
        (tmp_path / "Caddyfile").write_text(
            caddyfile_text.replace("admin off", local_options).replace("10s", "0s")
        )
        directory_variables = dict.fromkeys(
            ("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(tmp_path)
        )
        proxy_process = subprocess.Popen(
            [find_executable("caddy"), "run"],
            cwd=tmp_path,
            env=directory_variables | {"CROWDSEM_DOMAIN": f"localhost:{proxy_port}"},
            stderr=subprocess.PIPE,
            text=True,
        )
        try:
            wait_until(lambda: is_listening(proxy_port) and list(tmp_path.rglob("localhost.json")))
            ssl_context = ssl.create_default_context(cafile=next(tmp_path.rglob("root.crt")))
            https_response = httpx.Client(
                transport=httpx.HTTPTransport(ssl_context, retries=5)
            ).get(worker_url)
            http_response = httpx.get(
                worker_url.replace(f"https://localhost:{proxy_port}", site.url)
            )
            web_process.terminate()
            web_process.wait()
            gateway_response = httpx.get(worker_url, verify=ssl_context)
        finally:
            proxy_process.terminate()
            proxy_log = proxy_process.communicate()[1]

    assert https_response.status_code == 200
    assert https_response.headers["Strict-Transport-Security"] == "max-age=31536000"
    assert http_response.headers["Location"] == worker_url
    assert gateway_response.status_code == 502
    assert "502" in proxy_log
    assert worker_url.split("/")[-2] not in proxy_log


def test_postgresql_keeps_the_version_and_data_path_of_existing_volumes(services):
    (volume,) = services["postgres"]["volumes"]

    assert services["postgres"]["image"] == "postgres:17"
    assert (volume["source"], volume["target"]) == ("postgres", "/var/lib/postgresql/data")
    assert "postgresql-client-17" in (REPOSITORY_ROOT / "Dockerfile").read_text()


def test_the_image_runs_as_an_unprivileged_user():
    usernames = re.findall(
        r"^USER (\w+)", (REPOSITORY_ROOT / "Dockerfile").read_text(), re.MULTILINE
    )

    assert usernames[-1] not in ("root", "0")
