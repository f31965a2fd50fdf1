"""Background jobs and their uploads. Both are stored in the database, because a site's hosts have
no shared filesystem.
"""

from django.db import models
from django.utils import timezone

from annotate.models.studies import Study


class Queue(models.TextChoices):
    """A Celery queue. Each queue has its own workers, so that an analysis never delays a
    payment.
    """

    QUICK = "quick"
    LONG = "long"


class JobState(models.TextChoices):
    """The state of a job. DONE means that the job succeeded."""

    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


class Job(models.Model):
    """One unit of work for Celery. If its broker message is lost, the job is republished."""

    study = models.ForeignKey(Study, models.CASCADE, related_name="jobs")
    # A key of `annotate.tasks.JOB_HANDLERS`.
    kind = models.CharField(max_length=40)
    arguments = models.JSONField()
    # A hash of the study, kind and arguments, which is equal for identical jobs.
    fingerprint = models.CharField(max_length=64)
    queue = models.CharField(max_length=10, choices=Queue)
    state = models.CharField(max_length=10, choices=JobState, default=JobState.WAITING)
    attempts = models.PositiveIntegerField(default=0)
    crash_count = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField(default=timezone.now)
    # The time of the last publication to the broker or, while running, of the last heartbeat.
    heartbeat_at = models.DateTimeField(null=True, blank=True)
    steps_done = models.PositiveIntegerField(default=0)
    # The total number of steps, or 0 if it is unknown.
    steps = models.PositiveIntegerField(default=0)
    # The progress message or, after a failure, the error message.
    message = models.TextField(blank=True)
    result = models.JSONField(null=True, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    finished_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["fingerprint"],
                condition=models.Q(state="running"),
                name="equal_jobs_take_turns",
            )
        ]
        indexes = [models.Index(fields=["state", "fingerprint"], name="jobs_by_state")]

    def __str__(self) -> str:
        return f"{self.kind} {self.pk}"

    @property
    def finished(self) -> bool:
        return self.state in (JobState.DONE, JobState.FAILED)


class Upload(models.Model):
    """An uploaded file that `job` reads. Its content is in `parts`."""

    job = models.ForeignKey(Job, models.SET_NULL, null=True, blank=True, related_name="uploads")
    name = models.CharField(max_length=255)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.name


class UploadPart(models.Model):
    """One chunk of an upload, whose size is limited to bound memory use and transaction time."""

    upload = models.ForeignKey(Upload, models.CASCADE, related_name="parts")
    content = models.BinaryField()

    def __str__(self) -> str:
        return f"Part {self.pk}"
