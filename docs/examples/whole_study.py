"""Run a study through crowdsem's API, from a corpus to its labels and release bundle.

    export CROWDSEM_URL=http://127.0.0.1:8000 CROWDSEM_TOKEN=crowdsem_...
    python whole_study.py corpus.conllu results/

It prints a link for each of three annotators. Once each has submitted a HIT, it corrects the
running study and invites a fourth. It then waits until they have done their work.
"""

import os
import sys
import time
from pathlib import Path

import httpx

ANNOTATORS = ["first", "second", "third"]
PROTOCOL = """
name = "particulars"
title = "Particular things"
instructions = "Say wether the highlighted words refer to one particular thing."

[items]
kind = "argument"

[scales.truth]
type = "binary"

[[questions]]
key = "particular"
scale = "truth"
text = "Does {argument} refer to a particular thing?"
"""
GOLD_SHEET = """text,particular
My [neighbor] called yesterday.,true
My [bicycle] was stolen.,true
[Whales] are mammals.,false
[Violins] have four strings.,false
"""
TEST_SHEET = """text,particular
My [laptop] broke on Monday.,true
[Spiders] have eight legs.,false
"""
client = httpx.Client(
    base_url=f"{os.environ['CROWDSEM_URL']}/api/",
    headers={"Authorization": f"Bearer {os.environ['CROWDSEM_TOKEN']}"},
    timeout=60,
)


def send_request(method, path, **options):
    response = client.request(method, path, **options)
    if response.is_client_error:
        sys.exit(f"{method} {path}: {response.json()['detail']}")
    return response.raise_for_status()


def get_json(path):
    return send_request("GET", path).json()


def post_json(path, **body):
    return send_request("POST", path, json=body).json()


def iterate_rows(path):
    while path:
        page = get_json(path)
        yield from page["results"]
        path = page["next"]


def poll_until(path, condition):
    while not condition(state := get_json(path)):
        time.sleep(1)
    if error := state.get("problem"):
        sys.exit(f"{path}: {error}")
    return state


def wait_for_job(study, job):
    job = poll_until(f"{study}/jobs/{job['id']}/", lambda job: job["finished"])
    if job["state"] == "failed":
        sys.exit(job["message"])
    return job["result"]


def add_items(study, corpus):
    with corpus.open("rb") as file:
        job = send_request("POST", f"{study}/items/", files={"files": file}).json()
    print(f"Added {wait_for_job(study, job)['added']} items")


def add_quality_control(study):
    question = {"text": "Is English your native language?", "options": ["Yes", "No"]}
    post_json(f"{study}/background-questions/", **question, screens_out=["No"])
    for purpose, sheet in (("gold", GOLD_SHEET), ("test", TEST_SHEET)):
        form = {"data": {"purpose": purpose}, "files": {"file": (f"{purpose}.csv", sheet)}}
        wait_for_job(study, send_request("POST", f"{study}/control-items/upload/", **form).json())
    send_request("PATCH", f"{study}/quality/", json={"pass_mark": 100})


def launch_batch(study, **order):
    quote = post_json(f"{study}/quote/", **order)
    # With these three, the launch can neither happen twice nor differ from the quote.
    order |= {"batch": quote["batch"], "fingerprint": quote["fingerprint"]}
    post_json(f"{study}/batches/", **order, confirmed_total=quote["total"])
    print(f"Launched batch {quote['batch']} for {quote['total']} cents")


def invite_annotators(study, names):
    for invitation in post_json(f"{study}/invitations/", names=names)["invitations"]:
        print(f"Link for {invitation['name']}: {invitation['url']}", flush=True)


def fix_typo(study, typo, correction):
    protocol = get_json(f"{study}/protocol/")
    source = protocol["protocol_source"].replace(typo, correction)
    body = {"protocol_source": source, "version": protocol["version"]}
    protocol = send_request("PUT", f"{study}/protocol/", json=body).json()
    print(f"Saved version {protocol['version']} of the protocol")


def withdraw_longest_item(study):
    item = max(iterate_rows(f"{study}/items/?batch=1"), key=lambda item: len(item["text"]))
    post_json(f"{study}/items/withdraw/", items=[item["item"]])
    print(f"Withdrew {item['item']}")


def exclude_least_accurate_worker(study):
    wait_for_job(study, post_json(f"{study}/workers/refresh/"))
    workers = [worker for worker in iterate_rows(f"{study}/workers/") if worker["gold"] is not None]
    pseudonym = min(workers, key=lambda worker: worker["gold"])["worker"]
    post_json(f"{study}/workers/{pseudonym}/exclude/", reason="Lowest accuracy on gold items")
    print(f"Excluded {pseudonym}")


def collect_judgments(study):
    terms = {"reward": 20, "seconds_per_hit": 60}
    launch_batch(study, sample=20, redundancy=len(ANNOTATORS), terms=terms)
    invite_annotators(study, ANNOTATORS)
    poll_until(f"{study}/progress/", lambda progress: progress["workers"] == len(ANNOTATORS))
    # The batch stays live. A real study would choose the item and the worker on more evidence.
    fix_typo(study, "wether", "whether")
    withdraw_longest_item(study)
    exclude_least_accurate_worker(study)
    launch_batch(study, replace=True)
    invite_annotators(study, ["fourth"])
    poll_until(f"{study}/progress/", lambda progress: not progress["running"])


def print_results(study):
    poll_until(f"{study}/analysis/", lambda analysis: not analysis["busy"])
    for row in get_json(f"{study}/agreement/")["results"]:
        print(f"{row['property']}: alpha = {row['alpha']}")
    for worker in iterate_rows(f"{study}/workers/?show=flagged"):
        print(worker["worker"], *(flag["evidence"] for flag in worker["flags"]))


def download_export(study, name, path):
    export = f"{study}/exports/{name}/"
    post_json(export)
    poll_until(export, lambda state: not state["busy"])
    path.write_bytes(send_request("GET", f"{export}file/").content)
    print(f"Wrote {path}")


def main(corpus, output_directory):
    key = post_json("studies/", name="Pilot", protocol_source=PROTOCOL)["key"]
    study = f"studies/{key}"
    add_items(study, corpus)
    add_quality_control(study)
    collect_judgments(study)
    print_results(study)
    output_directory.mkdir(parents=True, exist_ok=True)
    download_export(study, "labels", output_directory / "labels.csv")
    download_export(study, "bundle", output_directory / "release.zip")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
