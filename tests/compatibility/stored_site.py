"""Loads a release's stored site, and takes snapshots of a running site over HTTP.

A release's `generate-fixtures` script runs this module against that release to record the expected
snapshots. It therefore imports nothing from the project or from the other test modules.
"""

import csv
import html
import io
import json
import lzma
import re
import sqlite3
import subprocess
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zipfile import ZipFile

import httpx

TIMESTAMP_PATTERN = re.compile(r"(\d{4}-\d\d-\d\d)([ T])(\d\d:\d\d:\d\d)(\.\d+)?")
JOB_TIMEOUT_SECONDS = 300
# The content of these does not depend on the time, or on the order in which jobs run.
DETERMINISTIC_ENDPOINTS = (
    *("", "protocol/", "spending/", "items/", "batches/", "invitations/?ids=marketplace"),
    *("open-link/", "assignments/", "responses/", "comments/", "workers/?ids=marketplace"),
    *("submissions/?ids=marketplace", "payments/", "analysis/", "agreement/", "labels/"),
)
OTHER_ENDPOINTS = ("progress/", "log/", "jobs/", "exports/")
EXPORT_FORMATS = (
    *("labels", "agreement", "annotators", "long", "genericity", "protoroles", "decomp"),
    *("uncounted", "comments"),
)


class StoredSite:
    """A fixture file, with timestamps shifted to the current time and URLs set to live servers.

    `urls` maps each of "site", "mturk" and "prolific" to a loopback URL. Without the time offset,
    claims, uploads and prepared downloads would have expired since the fixture was written.
    """

    def __init__(self, fixture_path, urls):
        self.fixture = json.loads(lzma.decompress(fixture_path.read_bytes()))
        self.urls = urls
        self.saved_at = datetime.fromisoformat(self.fixture["saved_at"])
        self.time_offset = timedelta(seconds=int(time.time() - self.saved_at.timestamp()))

    def build_sql(self):
        """Return the SQL script that creates the release's database."""

        def shift_timestamp(match):
            timestamp = parse_timestamp(match) + self.time_offset
            return f"{timestamp:%Y-%m-%d}{match[2]}{timestamp:%H:%M:%S}{match[4] or ''}"

        sql = TIMESTAMP_PATTERN.sub(shift_timestamp, self.fixture["sql"])
        for server_name, url in self.urls.items():
            sql = sql.replace(f"@{server_name}@", url)
        return sql

    def load_sqlite(self, database_path):
        """Create the release's SQLite database at `database_path`. Backups have the same format."""
        with closing(sqlite3.connect(database_path)) as connection:
            connection.executescript(self.build_sql())

    def load_postgresql(self, psql_path, database_url):
        """Run `psql_path` to create the release's tables in the empty database `database_url`."""
        command = [psql_path, "--no-psqlrc", "--set=ON_ERROR_STOP=1", "-1", "-f", "-", database_url]
        subprocess.run(command, input=self.build_sql().encode(), check=True, capture_output=True)

    def replay_marketplace_requests(self):
        """Send the fake marketplaces every request that the release and its workers sent."""
        with httpx.Client() as client:
            for request in self.fixture["marketplace_requests"]:
                response = client.request(
                    request["method"],
                    self.urls[request["market"]] + request["path"],
                    params=request["query"],
                    headers=request["headers"],
                    content=request["body"],
                )
                assert response.status_code == request["status"], (request, response.text)

    def normalize_text(self, text):
        """Return `text` with its URLs and timestamps converted to the fixture's values. Later
        timestamps become "@later@".
        """

        def restore_timestamp(match):
            timestamp = parse_timestamp(match) - self.time_offset
            return "@later@" if timestamp >= self.saved_at else f"{timestamp:%Y-%m-%dT%H:%M:%S}"

        for server_name, url in self.urls.items():
            text = text.replace(url, f"@{server_name}@")
        return TIMESTAMP_PATTERN.sub(restore_timestamp, text)


def parse_timestamp(match):
    return datetime.fromisoformat(f"{match[1]}T{match[3]}").replace(tzinfo=UTC)


def parse_export(format_name, text):
    """Parse `text`, an export in `format_name`, to a JSON value: for a table, a list of rows."""
    if format_name == "decomp":
        return json.loads(text)
    delimiter = "\t" if format_name in ("genericity", "protoroles") else ","
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff")), delimiter=delimiter))


def sort_without_ids(rows):
    """Return `rows` sorted and without ids, because their order and ids depend on the order of the
    jobs.
    """
    rows = [
        {field_name: row[field_name] for field_name in row.keys() - {"id", "submission"}}
        for row in rows
    ]
    sort_keys = ("item", "worker", "kind", "cents", "external_id")
    return sorted(rows, key=lambda row: [str(row.get(field_name)) for field_name in sort_keys])


def extract_decimals(page_html):
    """Return the distinct decimal numbers in the visible text of `page_html`."""
    visible_text = re.sub(r"<(svg|style|script)\b.*?</\1>|<[^>]*>", " ", page_html, flags=re.DOTALL)
    return sorted(set(re.findall(r"(?<![\d.])\d*\.\d{2,}(?![\d.])", visible_text)))


def extract_figure_paths(page_html):
    return sorted(set(map(html.unescape, re.findall(r'src="([^"]*/figures/[^"]*)"', page_html))))


class SiteClient:
    """An HTTP client for a running site, with the API token, password and links of
    `stored_site`.
    """

    def __init__(self, stored_site):
        self.stored_site, self.fixture = stored_site, stored_site.fixture
        self.study_keys = self.fixture["study_keys"]
        client_options = {"base_url": stored_site.urls["site"], "timeout": 120}
        token = self.fixture["tokens"]["owner"]
        self.api = httpx.Client(headers={"Authorization": f"Bearer {token}"}, **client_options)
        self.browser = httpx.Client(follow_redirects=True, **client_options)

    def close(self):
        self.api.close()
        self.browser.close()

    def build_api_path(self, study_alias, path):
        return f"/api/studies/{self.study_keys[study_alias]}/{path}"

    def get_json(self, study_alias, path):
        """GET `path` under `study_alias`. Return the body, all result pages, or an error status."""
        url = httpx.URL(self.build_api_path(study_alias, path))
        response = self.api.get(url)
        if not response.is_success:
            return {"status_code": response.status_code}
        response_body = response.json()
        if response_body.get("next"):
            response_body = self.api.get(url.copy_add_param("limit", 1000)).json()
            while response_body["next"]:
                result_page = self.api.get(response_body["next"]).json()
                response_body = result_page | {
                    "results": response_body["results"] + result_page["results"]
                }
        response_body = json.loads(self.stored_site.normalize_text(json.dumps(response_body)))
        return response_body["results"] if "next" in response_body else response_body

    def take_api_snapshot(self, endpoint_paths):
        return {
            f"{study_alias} /{path}": self.get_json(study_alias, path)
            for study_alias in self.study_keys
            for path in endpoint_paths
        }

    def take_export_snapshot(self):
        """Return the content of every export and bundle that is up to date."""
        snapshot = {}
        for study_alias in self.study_keys:
            for format_name in (*EXPORT_FORMATS, "bundle"):
                response = self.api.get(
                    self.build_api_path(study_alias, f"exports/{format_name}/file/")
                )
                if response.is_success:
                    snapshot[f"{study_alias} {format_name}"] = self.parse_download(
                        format_name, response
                    )
        return snapshot

    def parse_download(self, format_name, response):
        if format_name != "bundle":
            return parse_export(format_name, self.stored_site.normalize_text(response.text))
        with ZipFile(io.BytesIO(response.content)) as bundle:
            return {
                member_name: parse_export("long", bundle.read(member_name).decode())
                if member_name.endswith(".csv")
                else "present"
                for member_name in bundle.namelist()
            }

    def log_in(self, username):
        """Post the login form with `username` and the stored password, and return the response."""
        self.browser.cookies.clear()
        login_html = self.browser.get("/login/").text
        form_data = {
            "csrfmiddlewaretoken": re.search(r'csrfmiddlewaretoken" value="(\w+)"', login_html)[1],
            "username": username,
            "password": self.fixture["password"],
        }
        return self.browser.post("/login/", data=form_data, follow_redirects=False)

    def take_account_snapshot(self):
        """Return the status of a login by each account, and of a request with each token."""
        snapshot = {
            username: self.log_in(username).status_code for username in self.fixture["usernames"]
        }
        for username, token in self.fixture["tokens"].items():
            headers = {"Authorization": f"Bearer {token}"}
            snapshot[f"{username} token"] = [
                self.api.get(self.build_api_path("invited", path), headers=headers).status_code
                for path in ("", "invitations/")
            ]
        return snapshot

    def take_dashboard_snapshot(self):
        """Return the numbers and figure count of each page, and the rows of each CSV download."""
        self.log_in("owner")
        snapshot = {}
        for study_alias, path in self.fixture["dashboard_pages"]:
            url = f"/studies/{self.study_keys[study_alias]}/{path}"
            response = self.browser.get(url, follow_redirects=False).raise_for_status()
            if "csv" in response.headers["Content-Type"]:
                page_summary = parse_export("long", self.stored_site.normalize_text(response.text))
            else:
                page_html = response.text + self.read_report_pages(url)
                figure_paths = extract_figure_paths(page_html)
                for figure_path in figure_paths:
                    assert "<svg" in self.browser.get(figure_path).text, figure_path
                page_summary = {"figure_count": len(figure_paths)}
                if path.startswith(("agreement/", "items/")):
                    page_summary["decimals"] = dict.fromkeys(extract_decimals(page_html), True)
            snapshot[f"{study_alias} /{path}"] = page_summary
        return snapshot

    def read_report_pages(self, url):
        """Return the HTML of the pages that hold the sections which the release showed at `url`."""
        url_path, _, query = url.partition("?")
        if not url_path.endswith("/agreement/"):
            return ""
        return "".join(
            self.browser.get(f"{url_path}{page_key}/?{query}").raise_for_status().text
            for page_key in ("statistics", "labels", "methods")
        )

    def take_initial_snapshot(self):
        """Return the API, export, account and dashboard snapshots, before any job has run."""
        return {
            "api": self.take_api_snapshot(DETERMINISTIC_ENDPOINTS + OTHER_ENDPOINTS),
            "exports": self.take_export_snapshot(),
            "accounts": self.take_account_snapshot(),
            "dashboard": self.take_dashboard_snapshot(),
        }

    def wait_for_jobs(self):
        """Block until no study has an unfinished job. Raises AssertionError on timeout."""
        deadline = time.monotonic() + JOB_TIMEOUT_SECONDS
        for study_alias in self.study_keys:
            # The single list request cannot miss a job that another job enqueues.
            while unfinished_jobs := [
                job for job in self.get_json(study_alias, "jobs/") if not job["finished"]
            ]:
                assert time.monotonic() < deadline, (
                    f"unfinished jobs of {study_alias}: {unfinished_jobs}"
                )
                time.sleep(0.5)

    def take_final_snapshot(self):
        """Wait for the stored jobs, regenerate the exports, and return the resulting snapshots."""
        self.wait_for_jobs()
        for study_alias, endpoint in self.fixture["repeated_exports"]:
            self.api.post(
                self.build_api_path(study_alias, f"exports/{endpoint}/")
            ).raise_for_status()
        self.wait_for_jobs()
        job_outcomes = {
            f"{study_alias} {job['id']}": {"state": job["state"], "result": job["result"]}
            for study_alias in self.study_keys
            for job in self.get_json(study_alias, "jobs/")
            if job["id"] in self.fixture["queued_job_ids"] or job["state"] == "failed"
        }
        api_snapshot = self.take_api_snapshot(DETERMINISTIC_ENDPOINTS)
        for endpoint, rows in api_snapshot.items():
            if endpoint.partition("/")[2].startswith(("items/", "payments/", "submissions/")):
                api_snapshot[endpoint] = sort_without_ids(rows)
        return {
            "jobs": job_outcomes,
            "api": api_snapshot,
            "exports": self.take_export_snapshot(),
            "marketplaces": self.take_marketplace_snapshot(),
        }

    def take_marketplace_snapshot(self):
        """Return the fake MTurk balance, and each Prolific submission's status and bonuses."""
        recorded_requests = self.fixture["marketplace_requests"]
        server_urls, snapshot = self.stored_site.urls, {}
        headers_by_market = {
            request["market"]: request["headers"]
            for request in recorded_requests
            if "Authorization" in request["headers"]
        }
        target_header = {"X-Amz-Target": "MTurkRequesterServiceV20170117.GetAccountBalance"}
        snapshot["mturk"] = httpx.post(
            server_urls["mturk"], headers=headers_by_market["mturk"] | target_header, content="{}"
        ).json()
        for submission_id in self.fixture["prolific_submission_ids"]:
            url = f"{server_urls['prolific']}/api/v1/submissions/{submission_id}/"
            submission = httpx.get(url, headers=headers_by_market["prolific"]).json()
            snapshot[submission_id] = [submission["status"], submission["bonus_payments"]]
        return snapshot

    def submit_open_forms(self):
        """Post each form that the release served, and return the answers that the site stored."""
        self.browser.cookies.clear()
        snapshot = {}
        for form_name, form in self.fixture["open_forms"].items():
            page_html = self.browser.get(form["path"]).text
            response = self.browser.post(form["path"], data=form["fields"], follow_redirects=False)
            snapshot[form_name] = {
                "served_fields": [
                    field_name
                    for field_name in form["fields"]
                    if f'name="{field_name}"' in page_html
                ],
                "status_code": response.status_code,
                "next_status_code": self.browser.send(response.next_request).status_code
                if response.is_redirect
                else None,
            }
        for study_alias in ("invited", "marketplaces"):
            snapshot[f"{study_alias} responses"] = self.get_json(study_alias, "responses/")
        return snapshot
