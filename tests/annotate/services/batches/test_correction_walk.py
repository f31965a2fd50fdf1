"""A short random walk of corrections. tests/soak/soak_corrections.py runs many more seeds."""

from tests.support.correction_walk import STEP_WEIGHTS, CorrectionWalk

RARE_STEPS = {"erase_worker", "close_batch"}


def test_slots_ledger_and_exports_agree_with_the_model_at_every_step(db):
    step_counts = CorrectionWalk(seed=1).run_steps(50)

    assert step_counts.keys() >= STEP_WEIGHTS.keys() - RARE_STEPS
