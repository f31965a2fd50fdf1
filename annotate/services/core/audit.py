"""The audit log of a study."""

from annotate.models.studies import AuditEvent

# A user name cannot contain a space or a parenthesis, so these never collide with one.
COMMAND_LINE_ACTOR, SYSTEM_ACTOR = "(command line)", "(crowdsem)"


def log_event(study_id: int, actor: str, action: str, diff: str = "") -> None:
    """Add an entry to the audit log of `study_id`. Call it in the transaction of the change.

    `action` completes a sentence whose subject is `actor`, such as "closed batch 2". `diff` is the
    unified diff of a text that the action changed.
    """
    AuditEvent.objects.create(study_id=study_id, actor=actor, action=action, diff=diff)
