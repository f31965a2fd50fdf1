"""A study of realistic size, bulk-inserted into the database in seconds."""

import json
import random
from datetime import timedelta

import pandas as pd
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from analysis.simulation import simulate_responses
from annotate.models.assignments import Assignment, Response
from annotate.models.batches import Batch, Hit
from annotate.models.workers import Worker, WorkerSession
from annotate.services.core.database import adapt_datetime, insert_rows
from annotate.services.items import add_items
from annotate.services.studies import create_study
from protocols.items import Item
from protocols.loading import read_protocol_source
from tests.support.studies import make_batch

NOUNS = [
    onset + vowel + coda
    for onset in "bdfgklmnprstvz"
    for vowel in ("a", "ee", "i", "oo", "u")
    for coda in "bdgkmnpx"
]
ASSIGNMENT_COLUMNS = (
    *("batch_id", "hit_id", "worker_id", "session_id", "status", "holds_slot", "item_ids"),
    *("claimed_at", "expires_at", "submitted_at", "seconds", "comment"),
)


def fill_study(
    item_count=37_000,
    response_count=150_000,
    *,
    protocol="genericity-argument",
    worker_count=None,
    completed_fraction=1.0,
    owner=None,
    name="Large",
    **batch_options,
):
    """Return a study with one open batch, in which `completed_fraction` of the HITs are complete.

    An item gets one judgment (train) or three (dev), in a ratio that gives the complete batch about
    `response_count` responses. No job is enqueued.

    The study has `name`, `owner`, the built-in `protocol`, `item_count` items and `worker_count`
    workers (by default one per 80 items, at least 5). `batch_options` are passed to `make_batch`.
    """
    study = create_study(name, read_protocol_source(protocol), owner)
    judgment_count = response_count / len(study.protocol.properties)
    dev_item_count = min(max(round((judgment_count - item_count) / 2), 0), item_count)
    rng = random.Random(0)
    add_items(
        study, [_build_item(index, index < dev_item_count, rng) for index in range(item_count)]
    )
    split_redundancy = {"train": 1} if dev_item_count < item_count else {}
    batch = make_batch(study, split_redundancy=split_redundancy, **batch_options)
    with transaction.atomic():
        sessions = _create_sessions(study, worker_count or max(item_count // 80, 5))
        if hits := list(batch.hits.order_by("pk")[: round(completed_fraction * batch.hit_count)]):
            _insert_assignments(batch, hits, sessions)
            _insert_responses(batch)
    return study


def _build_item(index, is_dev, rng):
    noun, object_noun = rng.sample(NOUNS, 2)
    sentence_suffix = "along the river until the road turned north again."
    return Item(
        id=f"s{index}:2",
        sentence=f"s{index}",
        text=f"The {noun} followed a {object_noun} {sentence_suffix}",
        marks=((4, 4 + len(noun), "argument"), (5 + len(noun), 13 + len(noun), "predicate")),
        lemma=noun,
        tag="NOUN",
        split="dev" if is_dev else "train",
        root=2,
        highlight=(2,),
        span=(1, 2),
    )


def _create_sessions(study, worker_count):
    workers = Worker.objects.bulk_create(
        Worker(study=study, number=worker_number, market="link", status="active")
        for worker_number in range(1, worker_count + 1)
    )
    return WorkerSession.objects.bulk_create(WorkerSession(worker=worker) for worker in workers)


def _insert_assignments(batch, hits, sessions):
    """Insert a counted assignment of `batch` for each slot of `hits`, from random `sessions`."""
    rng, now, assignment_rows = random.Random(1), timezone.now(), []
    for hit in hits:
        for session in rng.sample(sessions, hit.slot_count):
            duration_seconds, submitted_at = (
                rng.lognormvariate(5, 0.4),
                now - timedelta(hours=rng.random()),
            )
            timestamps = map(
                adapt_datetime,
                (submitted_at - timedelta(seconds=duration_seconds), submitted_at, submitted_at),
            )
            comment = "Some of these were hard." if rng.random() < 0.03 else ""
            foreign_keys = (batch.pk, hit.pk, session.worker_id, session.pk)
            assignment_rows.append(
                (
                    *foreign_keys,
                    "counted",
                    True,
                    json.dumps(hit.item_ids),
                    *timestamps,
                    duration_seconds,
                    comment,
                )
            )
            session.submitted_count = session.worker.submitted_count = session.submitted_count + 1
    insert_rows(Assignment, ASSIGNMENT_COLUMNS, assignment_rows)
    workers = [session.worker for session in sessions]
    WorkerSession.objects.bulk_update(sessions, ["submitted_count"], batch_size=500)
    Worker.objects.bulk_update(workers, ["submitted_count"], batch_size=500)
    Hit.objects.filter(batch=batch, pk__lte=hits[-1].pk).update(free_slots=0)
    submission_count = F("counted_submissions") + len(assignment_rows)
    Batch.objects.filter(pk=batch.pk).update(counted_submissions=submission_count)


def _insert_responses(batch):
    """Insert simulated responses for every assignment of `batch`."""
    assignments = batch.assignments.values_list("pk", "worker", "item_ids")
    judgments = pd.DataFrame(
        [
            (assignment_id, item_id, position, worker_id)
            for assignment_id, worker_id, item_ids in assignments
            for position, item_id in enumerate(item_ids, 1)
        ],
        columns=["assignment_id", "item", "position", "annotator"],
    )
    scales = batch.study.protocol.properties
    scale = next(iter(scales.values()))
    scale_points = list(scale.points) if scale.is_numeric else None
    response_table = simulate_responses(judgments, list(scales), points=scale_points)
    response_table = response_table.assign(
        item_id=response_table["item"], **({"applicable": True} if scale_points else {})
    )
    column_names = ["assignment_id", "item_id", "position", "property", "response"]
    column_names.append("applicable" if scale_points else "confidence")
    response_table = response_table.sort_values(["assignment_id", "position"])
    insert_rows(
        Response,
        column_names,
        zip(*(response_table[column_name].tolist() for column_name in column_names), strict=True),
    )
