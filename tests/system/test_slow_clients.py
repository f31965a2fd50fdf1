"""Tests of the web server with clients that send an incomplete request, or no data."""

import re
import select
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest

from tests.support.crowd import Crowd, assert_responses_stored
from tests.support.servers import find_free_port
from tests.support.site import Site

CREATE_STUDY_SCRIPT = """
from django.contrib.auth.models import User
from annotate.services.accounts import create_api_token
from annotate.services.core.urls import build_join_url
from annotate.services.workers.enrollment import get_or_create_open_link
from tests.support.studies import make_batch, make_study
study = make_study(count=40)
make_batch(study, redundancy=16)
user = User.objects.create(username="ada")
study.memberships.create(user=user, role=3)
print(build_join_url(get_or_create_open_link(study).token), study.key, create_api_token(user, "T"))
"""
SHORT_TIMEOUT_SERVER_SCRIPT = """
from annotate import asgi
from annotate.cli import serve
asgi.REQUEST_TIMEOUT_SECONDS = 1
serve.run_web_server(serve.open_listener("127.0.0.1", {port}).detach())
"""
MULTIPART_TYPE, FORM_TYPE = "multipart/form-data; boundary=b", "application/x-www-form-urlencoded"
FILE_PART_HEAD = '--b\r\nContent-Disposition: form-data; name="files"; filename="a.csv"\r\n\r\n'


@pytest.fixture(scope="module")
def served_site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("slow") / "site") as site:
        site.join_url, study_key, site.api_token = site.run_python(CREATE_STUDY_SCRIPT).split()
        site.items_path = f"/api/studies/{study_key}/items/"
        site.serve("--only", "web")
        yield site


@pytest.fixture
def short_timeout_port(served_site):
    """The port of a second web server of `served_site`, whose request timeout is 1 s."""
    port = find_free_port()
    command = [sys.executable, "-c", SHORT_TIMEOUT_SERVER_SCRIPT.format(port=port)]
    with served_site.log.open("ab") as log_file:
        process = subprocess.Popen(command, env=served_site.environment, stderr=log_file)
    served_site.processes.append(process)
    served_site.wait_until_healthy(process, port)
    return port


def wait_for_disconnections(requests_by_socket, slow_sockets, timeout):
    """Return the values of `requests_by_socket` whose sockets are open after `timeout` seconds.

    During the wait, each of `slow_sockets` sends up to ten bytes per second.
    """
    open_requests, deadline = dict(requests_by_socket), time.monotonic() + timeout
    while open_requests and time.monotonic() < deadline:
        time.sleep(0.1)
        for client_socket in list(open_requests):
            with suppress(ConnectionError):
                if client_socket in slow_sockets:
                    client_socket.sendall(b"a")
                if not select.select([client_socket], [], [], 0)[0] or client_socket.recv(2**16):
                    continue
            del open_requests[client_socket]
    return list(open_requests.values())


def build_post_head(path, content_type, content_length, api_token=""):
    return (
        f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {api_token}\r\n"
        f"Content-Type: {content_type}\r\nContent-Length: {content_length}\r\n\r\n"
    )


def test_an_upload_arrives_whole_and_a_rejected_one_gets_its_response(served_site):
    sheet_bytes = b"text\n" + b"The [argument Owl] hunts.\n" * 200_000
    upload_options = {
        "url": served_site.url + served_site.items_path,
        "files": {"files": ("a.csv", sheet_bytes)},
    }

    api_response = httpx.post(
        **upload_options, headers={"Authorization": f"Bearer {served_site.api_token}"}
    )
    login_response = httpx.post(f"{served_site.url}/login/", files=upload_options["files"])

    assert api_response.status_code == 202, api_response.text
    stored_bytes = served_site.run_python(
        "from annotate.models.jobs import UploadPart\n"
        "for row in UploadPart.objects.order_by('pk'): print(row.content.decode(), end='')"
    ).encode()
    assert stored_bytes == sheet_bytes
    assert login_response.status_code == 413


def test_stalled_connections_do_not_delay_workers(served_site):
    join_path = httpx.URL(served_site.join_url).path
    partial_requests = [
        "",
        f"GET {join_path} HTTP/1.1\r\nHost: 127.0.",
        build_post_head(join_path, FORM_TYPE, 500) + "agree=yes",
        build_post_head(served_site.items_path, MULTIPART_TYPE, 10**7, served_site.api_token),
    ]
    crowd = Crowd([served_site.join_url])

    with ThreadPoolExecutor() as executor, ExitStack() as open_sockets:
        for partial_request in partial_requests * 200:
            client_socket = socket.create_connection(("127.0.0.1", served_site.port))
            open_sockets.enter_context(client_socket).sendall(partial_request.encode())
        # The server would close a stalled connection after 30 s.
        executor.submit(crowd.run, 16).result(timeout=25)

    assert not crowd.failures
    assert len(crowd.acknowledged) == 4 * 16
    assert_responses_stored(served_site, crowd, redundancy=16)
    assert "Traceback" not in served_site.log.read_text()


def test_unfinished_requests_time_out_and_release_the_upload_threads(
    served_site, short_timeout_port
):
    items_path, api_token = served_site.items_path, served_site.api_token
    upload_head = build_post_head(items_path, MULTIPART_TYPE, 10**7, api_token) + FILE_PART_HEAD
    unfinished_head = "GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: "
    partial_requests = [
        "",
        unfinished_head,
        f"{unfinished_head}*/*\r\n\r\n{unfinished_head}",
        build_post_head("/login/", FORM_TYPE, 5000),
        build_post_head(items_path, MULTIPART_TYPE, 10**7) + "a" * 2_100_000,
        # With the slow copies, these need every upload thread of four processes.
        *[upload_head + "a" * 2_100_000] * 8,
    ]

    with ThreadPoolExecutor() as executor, ExitStack() as open_sockets:
        requests_by_socket = {}
        for partial_request in partial_requests * 2:
            client_socket = socket.create_connection(("127.0.0.1", short_timeout_port), timeout=10)
            open_sockets.enter_context(client_socket).sendall(partial_request.encode())
            requests_by_socket[client_socket] = partial_request[:60]
        slow_sockets = list(requests_by_socket)[: len(partial_requests)]
        upload_future = executor.submit(
            httpx.post,
            f"http://127.0.0.1:{short_timeout_port}{items_path}",
            files={"files": ("b.csv", b"text\n" + b"The [argument Owl] hunts.\n" * 100_000)},
            headers={"Authorization": f"Bearer {api_token}"},
            timeout=15,
        )

        assert not wait_for_disconnections(requests_by_socket, slow_sockets, timeout=15)
        assert upload_future.result().status_code == 202

    assert not re.search("Traceback|ASGI", served_site.log.read_text())
