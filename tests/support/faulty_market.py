"""Publishing and paying through Celery, while the marketplace fails and the worker is killed."""

from collections import Counter
from datetime import timedelta

from django.conf import settings
from django.db import connection
from django.utils import timezone

from annotate.models.jobs import Job
from annotate.services.core.jobs import PAY_JOB
from annotate.services.payments import bonuses, polling, review
from tests.support.markets import launch_market_batch, list_posting_ids, sum_confirmed_cents
from tests.support.servers import wait_until
from tests.support.site import Site

BONUS = 35


def build_database_environment():
    """Return the environment variables that connect a subprocess to the test database."""
    database_settings = connection.settings_dict
    if connection.vendor == "postgresql":
        return {
            "DATABASE_URL": f"postgres://postgres@127.0.0.1:{database_settings['PORT']}/{database_settings['NAME']}"
        }
    if not (symlink_path := settings.HOME / "crowdsem.sqlite3").is_symlink():
        symlink_path.unlink(missing_ok=True)
        symlink_path.symlink_to(database_settings["NAME"])
    return {"CROWDSEM_HOME": str(settings.HOME)}


class CrashScenario:
    """A Celery worker and the scheduler, on the test's database.

    The worker is killed at each (operation, call number) in `kill_points`, after the call's effect
    and before its response. `skip_delays` skips the heartbeat timeout and the retry backoff.
    """

    def __init__(self, fake_marketplace, redis, directory, kill_points, skip_delays):
        self.fake_marketplace, self.kill_points, self.skip_delays = (
            fake_marketplace,
            kill_points,
            skip_delays,
        )
        self.effect_counts, self.kill_count = Counter(), 0
        self.site = Site(directory / "site", REDIS_URL=redis.url, **build_database_environment())

    def __enter__(self):
        self.site.start("serve", "--only", "scheduler")
        self.worker = self.site.start("serve", "--only", "quick")
        self.fake_marketplace.after_effect = self._kill_at_kill_point
        return self

    def __exit__(self, *_):
        self.site.stop()

    def _kill_at_kill_point(self, operation):
        self.effect_counts[operation] += 1
        if (operation, self.effect_counts[operation]) in self.kill_points:
            self.worker.kill()
            self.worker.wait()

    def wait_until(self, condition, description):
        def poll_condition():
            past_time = timezone.now() - timedelta(minutes=1)
            if self.worker.poll() is not None:
                assert self.worker.returncode == -9, self.site.log.read_text()
                self.kill_count += 1
                if self.skip_delays:
                    Job.objects.filter(state="running").update(heartbeat_at=past_time)
                self.worker = self.site.start("serve", "--only", "quick")
            if self.skip_delays:
                Job.objects.filter(state="waiting").update(heartbeat_at=None, due_at=past_time)
            return condition()

        wait_until(
            poll_condition, timeout=300 if self.skip_delays else 1_800, description=description
        )

    def run_workload(self, market, submission_count):
        """Approve `submission_count` submissions on `market`, pay bonuses, and return the study."""
        hit_count, redundancy = (
            (submission_count, 1) if market == "mturk" else (1, submission_count)
        )
        batch = launch_market_batch(market, hits=hit_count, redundancy=redundancy, publish=False)
        study, fake_marketplace = batch.study, self.fake_marketplace
        fake_marketplace.inject_random_faults(0.1)
        self.wait_until(
            lambda: not batch.postings.exclude(visibility="open").exists(), "publication"
        )
        assert sorted(list_posting_ids(batch)) == sorted(
            fake_marketplace.hits if market == "mturk" else fake_marketplace.studies
        )

        for worker_index, posting_id in enumerate(list_posting_ids(batch) * redundancy):
            if market == "mturk":
                fake_marketplace.submit_assignment(
                    fake_marketplace.accept_hit(posting_id, f"A{worker_index}")
                )
            else:
                fake_marketplace.complete_submission(
                    fake_marketplace.start_submission(posting_id, f"p{worker_index}"), "NOCODE"
                )
        polling.poll_study(study)
        self.wait_until(lambda: study.payments.count() == submission_count, "the submissions")

        submission_ids = list(review.list_submissions(study).values_list("pk", flat=True))
        review.approve_submissions(study, submission_ids, "tester")
        workers = list(study.workers.all())
        bonuses.grant_bonus(study, workers, BONUS, "Thanks", "tester", request_key="once")
        self.wait_until(lambda: self._is_settled(study), "the payments")
        return study

    def _is_settled(self, study):
        unfinished_jobs = study.jobs.filter(kind=PAY_JOB).exclude(state="done")
        return not (study.payments.filter(state__in=("owed", "sent")) or unfinished_jobs)


def assert_ledger_matches_charges(study, fake_marketplace, submission_count):
    """Assert that the ledger of `study` has each charge of `fake_marketplace` exactly once.

    Expects one reward and one bonus for each of `submission_count` submissions. Returns the number
    of bonuses in the state "unknown".
    """
    charges = [
        (charge.kind, charge.submission, charge.cents, charge.fee)
        for charge in fake_marketplace.charges
    ]
    assert (
        max(Counter((charge_kind, submission) for charge_kind, submission, *_ in charges).values())
        == 1
    )

    confirmed_payments = study.payments.filter(state="confirmed")
    field_names = ("kind", "submission__external_id", "cents", "fee")
    assert sorted(confirmed_payments.values_list(*field_names)) == sorted(charges)
    assert sum_confirmed_cents(study) == fake_marketplace.total_cents
    unknown_count = study.payments.filter(kind="bonus", state="unknown").count()
    assert len(charges) + unknown_count == study.payments.count() == 2 * submission_count
    assert not study.jobs.filter(state="failed").exists()
    return unknown_count
