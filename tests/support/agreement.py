"""Analyzed studies whose annotators agree to a chosen degree."""

import random

from annotate.services.assignments import claims, submissions
from protocols.answers import read_answers
from tests.support.studies import build_random_fields, make_batch, run_jobs, start_worker_session


def collect_judgments(study, accuracies, get_clarity=lambda field_name: 1):
    """Have one worker per element of `accuracies` judge every item of `study`, and analyze it.

    An accuracy is the probability of the true answer instead of a random answer. It is multiplied
    by `get_clarity` of the form field's name.
    """
    make_batch(study, len(accuracies))
    rng = random.Random(0)
    for accuracy in accuracies:
        session = start_worker_session(study)
        while assignment_id := claims.claim_assignment(session):
            item_ids = submissions.find_claim(session, assignment_id).item_ids
            truth_rng = random.Random(study.items.get(pk=item_ids[0]).key)
            form_data = build_random_fields(study.protocol, len(item_ids), truth_rng)
            for field_name, value in build_random_fields(
                study.protocol, len(item_ids), rng
            ).items():
                if rng.random() > accuracy * get_clarity(field_name):
                    form_data[field_name] = value
            answers = read_answers(study.protocol, form_data, len(item_ids))
            submissions.submit_assignment(session, assignment_id, answers, "")
    run_jobs()
