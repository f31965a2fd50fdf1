"""A study, and who may see it."""

import secrets
from functools import lru_cache
from typing import Self

from django.contrib.auth.models import User
from django.db import models

from protocols.loading import parse_protocol
from protocols.schema import Protocol


def new_key() -> str:
    return secrets.token_hex(5)


@lru_cache(maxsize=64)
def parse_protocol_cached(source: str) -> Protocol:
    return parse_protocol(source)


class Role(models.IntegerChoices):
    """Each role may do all that the ones before it may."""

    VIEWER = 1
    EDITOR = 2
    OWNER = 3


class StudyQuerySet(models.QuerySet["Study"]):
    def filter_visible_to(self, user: User) -> Self:
        """A user's studies, each with their `role`.

        A study that was launched from the command line has no members, and belongs to the site's
        administrators. They see no other study that they were not added to.
        """
        members = Membership.objects.filter(study=models.OuterRef("pk"))
        role: models.Subquery | models.Case
        role = models.Subquery(members.filter(user=user).values("role"))
        if user.is_superuser:
            role = models.Case(
                models.When(models.Exists(members), then=role),
                default=models.Value(Role.OWNER.value),
                output_field=models.IntegerField(),
            )
        return self.annotate(role=role).filter(role__isnull=False)


class Study(models.Model):
    # Addresses hold this, since counted ids and unique names would tell of others' studies.
    key = models.CharField(max_length=20, unique=True, default=new_key, editable=False)
    name = models.CharField(max_length=100)
    # The protocol's TOML, frozen at first launch.
    protocol_source = models.TextField()
    contact = models.CharField(max_length=200, blank=True)
    # Replaces the protocol's consent text.
    consent = models.TextField(blank=True)
    currency = models.CharField(max_length=3, default="USD")
    # In cents.
    budget = models.PositiveBigIntegerField(null=True, blank=True)
    # HITs for each worker.
    hit_cap = models.PositiveIntegerField(null=True, blank=True)
    # Add a gold item to each HIT.
    mixes_gold = models.BooleanField(default=False)
    # Of the test, in percent.
    pass_mark = models.PositiveSmallIntegerField(default=70)
    # Items a try.
    test_size = models.PositiveSmallIntegerField(null=True, blank=True)
    # Some answers come from no person.
    simulated = models.BooleanField(default=False)
    archived = models.BooleanField(default=False)
    created_at = models.DateTimeField(auto_now_add=True)

    objects = StudyQuerySet.as_manager()
    role: int
    """Set by `filter_visible_to`."""

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.name

    @property
    def protocol(self) -> Protocol:
        return parse_protocol_cached(self.protocol_source)


class Membership(models.Model):
    study = models.ForeignKey(Study, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(User, models.PROTECT, related_name="memberships")
    role = models.PositiveSmallIntegerField(choices=Role)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["study", "user"], name="one_role_each")]

    def __str__(self) -> str:
        return f"{self.user}: {self.get_role_display()}"


# MERGED The audit log: who did what to a study.


class AuditEvent(models.Model):
    study = models.ForeignKey(Study, models.CASCADE, related_name="events")
    actor = models.CharField(max_length=150)
    # Names workers by pseudonym only.
    action = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"{self.actor} {self.action}"
