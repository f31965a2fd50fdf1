"""HTTP helpers that run a study, for the tests of the extension points."""

import re
from html import unescape
from io import BytesIO
from urllib.parse import urlsplit
from zipfile import ZipFile

from django.core.files.base import ContentFile
from django.test import Client

from annotate.models.jobs import Job, JobState
from annotate.services.privacy import bundle
from annotate.services.workers import enrollment
from tests.support.dashboard import build_url
from tests.support.forms import HtmlForm
from tests.support.studies import run_jobs

MAX_PAGES_PER_ROUTE = 3


def run_jobs_successfully():
    """Run the waiting jobs, and assert that none has failed."""
    run_jobs()
    unfinished_jobs = list(Job.objects.exclude(state=JobState.DONE).values_list("kind", "message"))
    assert not unfinished_jobs, unfinished_jobs


def upload_item_file(client, study, file_name, file_content):
    """Upload `file_content` as `file_name` to `study` with `client`, and run the import job."""
    form_data = {"action": "upload", "sources": ContentFile(file_content, file_name)}
    client.post(build_url("add_items", study), form_data)
    run_jobs_successfully()


def join_study(study):
    """Join `study` as a new worker. Return the client and the response with the first HIT."""
    client, path = Client(), f"/join/{enrollment.get_or_create_open_link(study).token}/"
    return client, client.post(path, HtmlForm(client.get(path).text).build_post_data(), follow=True)


def submit_all_hits(study, build_fields):
    """Join `study` and submit every HIT with the form fields `build_fields(page_html)`."""
    client, response = join_study(study)
    while 'id="hit"' in response.text:
        response = client.post(
            response.request["PATH_INFO"], build_fields(response.text), follow=True
        )
        assert response.status_code == 200, response.text


def crawl_dashboard(client, study):
    """GET each link under the URL of `study` with `client`, and return the page texts by URL.

    Asserts status 200. Of URLs that differ only in numbers and query values, at most
    `MAX_PAGES_PER_ROUTE` are requested.
    """
    root_url = build_url("study", study)
    pages_by_url, route_counts, url_queue = {}, {}, [root_url, build_url("add_items", study)]
    for url in url_queue:
        route = re.sub(r"\d+|=[^&]*", "", url.removeprefix(root_url))
        if url in pages_by_url or route_counts.get(route) == MAX_PAGES_PER_ROUTE:
            continue
        route_counts[route] = route_counts.get(route, 0) + 1
        response = client.get(url, follow=True)
        assert response.status_code == 200, url
        pages_by_url[url] = response.getvalue().decode(errors="replace")
        for link in map(unescape, re.findall(r'(?:href|src)="([^"#]+)', pages_by_url[url])):
            if link.startswith(("?", root_url)):
                url_queue.append(urlsplit(url).path + link if link.startswith("?") else link)
    return pages_by_url


def read_bundle_files(study):
    """Build the release bundle of `study`, and return the text of its files by base name."""
    bundle.request_bundle(study, "tester")
    run_jobs_successfully()
    with ZipFile(BytesIO(b"".join(bundle.find_bundle(study).chunks))) as archive:
        return {
            member_name.rpartition("/")[2]: archive.read(member_name).decode()
            for member_name in archive.namelist()
        }
