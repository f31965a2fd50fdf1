"""Factories for studies, batches and submissions, built on the services."""

import random

from django.utils import timezone

from annotate import tasks
from annotate.models.jobs import Job, JobState
from annotate.services.assignments import claims, submissions
from annotate.services.assignments.sessions import find_session_context
from annotate.services.batches.lifecycle import create_batch
from annotate.services.batches.planning import build_plan
from annotate.services.batches.requests import LaunchRequest, Terms, TopUp
from annotate.services.core.jobs import execute_job
from annotate.services.items import add_items
from annotate.services.studies import create_study
from annotate.services.workers import enrollment
from protocols.answers import format_field_name, read_answers
from protocols.items import Item
from protocols.loading import read_protocol_source


def build_items(count, first=1, split=""):
    """Return `count` items in `split`, numbered from `first`, valid for each built-in item kind."""
    target_ranges = ((4, 7, "argument"), (8, 14, "predicate"))
    return [
        Item(
            id=f"s{item_number}:3",
            sentence=f"s{item_number}",
            text=f"The dog barked at number {item_number}.",
            marks=target_ranges,
            lemma=("bark", "howl", "yap")[item_number % 3],
            tag="VERB",
            split=split,
            root=3,
            highlight=(3,),
            span=(3,),
        )
        for item_number in range(first, first + count)
    ]


def make_study(protocol="genericity-argument", count=20, owner=None, name="Pilot", **settings):
    """Create the study `name` with `count` items, owned by the user `owner`.

    `protocol` is a built-in name or TOML source. `settings` are passed to `create_study`.
    """
    protocol_source = protocol if "\n" in protocol else read_protocol_source(protocol)
    study = create_study(name, protocol_source, owner, **settings)
    add_items(study, build_items(count))
    return study


def make_batch(study, redundancy=3, sample=None, split_redundancy=frozendict(), **terms):
    """Open a batch of `study` without a quote.

    `redundancy`, `sample` and `split_redundancy` are fields of LaunchRequest. `terms` are fields
    of Terms; `open_link` defaults to True.
    """
    request = LaunchRequest(redundancy=redundancy, split_redundancy=split_redundancy, sample=sample)
    terms = Terms(**{"open_link": True} | terms)
    return create_batch(study, build_plan(study, request), terms, "tester")


def make_top_up(study, item_keys, redundancy=2):
    """Open an unpaid top-up batch of `study` with `redundancy`, without an analysis.

    `item_keys` identifies the launched items to include.
    """
    request = LaunchRequest(redundancy=redundancy, top_up=TopUp(len(item_keys)))
    return create_batch(study, build_plan(study, request, set(item_keys)), request.terms, "tester")


def start_worker_session(study, ip_address=""):
    """Join `study` through its open link from `ip_address`. Return the SessionContext."""
    open_link = enrollment.get_or_create_open_link(study)
    return find_session_context(
        enrollment.join_by_open_link(open_link, "I agree.", ip_address).token
    )


def build_random_fields(protocol, item_count, rng):
    """Return form data for `item_count` items of `protocol`, with every option drawn from `rng`."""
    form_data = {}
    for position in range(1, item_count + 1):
        for question in protocol.questions:
            scale = protocol.properties[question.key]
            options_by_suffix = {"": scale.options}
            options_by_suffix |= {field.suffix: field.options for field in scale.follow_up_fields}
            for suffix, options in options_by_suffix.items():
                form_data[format_field_name(position, question.key, suffix)] = rng.choice(
                    options
                ).value
    return form_data


def submit_random_answers(session, assignment_id, comment=""):
    """Submit `assignment_id` in `session` with `comment`, and return its random answers.

    `assignment_id` is also the random seed.
    """
    item_count = len(submissions.find_claim(session, assignment_id).item_ids)
    form_data = build_random_fields(session.protocol, item_count, random.Random(assignment_id))
    answers = read_answers(session.protocol, form_data, item_count)
    submissions.submit_assignment(session, assignment_id, answers, comment)
    return answers


def complete_hits(session, hits=None):
    """Claim and submit `hits` HITs (all if None) in `session`. Return the assignment ids."""
    assignment_ids = []
    while len(assignment_ids) != hits and (assignment_id := claims.claim_assignment(session)):
        submit_random_answers(session, assignment_id)
        assignment_ids.append(assignment_id)
    return assignment_ids


def run_jobs(max_runs=200):
    """Run up to `max_runs` waiting jobs in this process, ignoring their `due_at`."""
    for _ in range(max_runs):
        job = Job.objects.filter(state=JobState.WAITING).order_by("due_at", "pk").first()
        if not job:
            return
        Job.objects.filter(pk=job.pk).update(due_at=timezone.now())
        execute_job(job.pk, tasks.dispatch_job)
