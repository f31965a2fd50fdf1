"""Latency of site commands and API writes on a running site, including their Celery jobs."""

import httpx
import pytest

from tests.support.measure import measure_time
from tests.support.servers import wait_until

CREATE_STUDY_SCRIPT = """
from django.contrib.auth.models import User
from annotate.services import accounts, items
from tests.support.large import fill_study
from tests.support.studies import build_items
owner = User.objects.create_user("researcher")
study = fill_study({items}, {items} * 4, completed_fraction=0.9, owner=owner)
items.add_items(study, build_items({items}, first=10**7))
print(study.key, accounts.create_api_token(owner, "Bench"))
"""


@pytest.mark.parametrize("item_count", [370, 37_000])
def test_commands_and_api_writes(site, record_metric, item_count):
    study_key, token = site.run_python(CREATE_STUDY_SCRIPT.format(items=item_count)).split()
    api_client = httpx.Client(
        base_url=f"{site.url}/api/studies/{study_key}/",
        headers={"Authorization": f"Bearer {token}"},
        timeout=600,
    )
    site.serve()

    def post_json(path, **request_body):
        return api_client.post(path, json=request_body).raise_for_status().json()

    def wait_for_job(path):
        wait_until(lambda: not api_client.get(path).json()["busy"], 600, path)

    def download_export(format_name):
        post_json(f"exports/{format_name}/")
        wait_for_job(f"exports/{format_name}/")
        assert api_client.get(f"exports/{format_name}/file/").raise_for_status().content

    def launch_batch():
        quote = post_json("quote/")
        post_json("batches/", batch=quote["batch"], confirmed_total=quote["total"])

    steps_by_name = {
        "`close`": lambda: site.run("close", study_key),
        "… until its analysis is shown": lambda: wait_for_job("analysis/"),
        "`export --format long`": lambda: site.export(study_key, "long"),
        "`export --format labels`": lambda: site.export(study_key, "labels"),
        "API: prepare and download `long`": lambda: download_export("long"),
        "API: prepare and download the bundle": lambda: download_export("bundle"),
        "API: quote and launch": launch_batch,
        "API: erase a worker": lambda: post_json("workers/w0001/erase/"),
    }
    for step_name, run_step in steps_by_name.items():
        record_metric(f"{step_name}, {item_count:,} items", measure_time(run_step)[0], "s")
