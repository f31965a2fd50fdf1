"""The payment soak test with fault injection, reduced to `SUBMISSION_COUNT` submissions."""

from annotate.services.payments import bonuses, review
from tests.support.faulty_market import BONUS, CrashScenario, assert_ledger_matches_charges
from tests.support.markets import launch_market_batch, list_posting_ids, poll_batch, run_due_polls

SUBMISSION_COUNT = 30


def test_a_celery_worker_that_is_killed_publishes_and_pays_nothing_twice(
    transactional_db, mturk, redis, tmp_path
):
    kill_points = {("CreateHITWithHITType", 10), ("ApproveAssignment", 10), ("SendBonus", 10)}
    with CrashScenario(mturk, redis, tmp_path, kill_points, skip_delays=True) as scenario:
        study = scenario.run_workload("mturk", SUBMISSION_COUNT)
    assert (assert_ledger_matches_charges(study, mturk, SUBMISSION_COUNT), scenario.kill_count) == (
        0,
        3,
    )


def test_prolific_faults_leave_only_unpaid_payments_in_the_unknown_state(db, prolific):
    batch = launch_market_batch("prolific", hits=1, redundancy=SUBMISSION_COUNT)
    study = batch.study
    for participant_index in range(SUBMISSION_COUNT):
        prolific.complete_submission(
            prolific.start_submission(*list_posting_ids(batch), f"p{participant_index}"), "NOCODE"
        )
    prolific.inject_random_faults(0.1, seed=1)
    prolific.inject_faults("pay_bonuses", "drop")
    poll_batch(batch)
    review.approve_submissions(study, [row.pk for row in review.list_submissions(study)], "tester")
    bonuses.grant_bonus(study, list(study.workers.all()), BONUS, "Thanks", "x", request_key="k")
    run_due_polls()
    assert (
        0 < assert_ledger_matches_charges(study, prolific, SUBMISSION_COUNT) < SUBMISSION_COUNT // 5
    )
