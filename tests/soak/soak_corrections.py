"""Random walks of corrections to a running study, each checked against a model at every step."""

import os
from collections import Counter

from django.db import transaction

from tests.support.correction_walk import CorrectionWalk

WALK_COUNT, STEP_COUNT = int(os.environ.get("WALK_COUNT", "20")), 100


def test_slots_ledger_and_exports_agree_with_the_model(db, record_metric):
    step_counts = Counter()
    for seed in range(WALK_COUNT):
        with transaction.atomic():
            try:
                step_counts += CorrectionWalk(seed).run_steps(STEP_COUNT)
            except Exception as error:
                error.add_note(f"Seed: {seed}")
                raise
            transaction.set_rollback(True)

    for step_name, step_count in sorted(step_counts.items()):
        record_metric(f"Corrections, {WALK_COUNT} walks: {step_name}", step_count, "")
