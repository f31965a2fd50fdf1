"""Researchers' accounts: their passwords, sign-in URLs, API tokens and roles in studies.

An account has no usable password until its user sets one. Before changing a membership, callers
must check that `acting_user` owns the study, or is removing only their own membership.
"""

import hashlib
import secrets
import unicodedata

from axes.models import AccessAttempt
from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.contrib.auth.tokens import default_token_generator
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import QuerySet, Sum
from django.utils import timezone
from django.utils.crypto import constant_time_compare, salted_hmac
from django.utils.http import urlsafe_base64_encode

from annotate.models.studies import MAX_TOKEN_NAME_LENGTH, ApiToken, Membership, Role, Study
from annotate.services.core.audit import log_event
from annotate.services.core.database import get_or_raise, lock_study
from protocols.errors import InputError

MAX_TOKENS = 20
# Lets secret scanners recognize a leaked token.
_API_TOKEN_PREFIX = "crowdsem_"


def create_account(username: str, password: str | None = None, *, is_admin: bool = False) -> User:
    """Create the account `username`, as an administrator if `is_admin`. The first account of a site
    is always an administrator.

    Raises InputError if `username` is invalid or in use, or if `password` is too weak.
    """
    user = User(username=_normalize_username(username))
    try:
        User._meta.get_field("username").clean(user.username, user)
    except ValidationError as error:
        raise InputError("a username has 1 to 150 letters, digits and @ . + - _") from error
    _assign_password(user, password)
    duplicate_error = InputError(f"there is already an account named {user.username!r}")
    try:
        with transaction.atomic():
            if find_account(user.username):
                raise duplicate_error
            user.is_superuser = is_admin or not has_accounts()
            user.save()
    except IntegrityError as error:
        raise duplicate_error from error
    return user


def has_accounts() -> bool:
    """Return whether the site has at least one account."""
    return User.objects.exists()


def list_accounts(*, active_first: bool = False) -> QuerySet[User]:
    """Return all accounts by username. With `active_first`, disabled accounts come last."""
    return User.objects.order_by(*(["-is_active"] if active_first else []), "username")


def find_account(username: str) -> User | None:
    """Return the account with `username`, ignoring case, or None."""
    matching_users = User.objects.filter(username__iexact=_normalize_username(username))
    return matching_users.first() if _normalize_username(username).isprintable() else None


def get_account(username: str) -> User:
    """Return `find_account(username)`. Raises InputError if there is no such account."""
    if user := find_account(username):
        return user
    raise InputError(f"no account is named {username[:150]!r}")


def get_account_by_id(user_id: int) -> User:
    """Return the account with `user_id`. Raises NotFoundError if there is none."""
    return get_or_raise(User.objects.all(), pk=user_id)


def set_password(user: User, password: str) -> None:
    """Set the password of `user`, which invalidates the user's sessions and sign-in URLs.

    Raises InputError if `password` is too weak.
    """
    _assign_password(user, password)
    user.save(update_fields=["password"])
    clear_login_failures(user)


def update_account(user: User, *, is_active: bool, is_admin: bool) -> None:
    """Set the flags `is_active` and `is_admin` of `user`.

    Raises InputError if no active administrator would remain.
    Accounts are disabled instead of deleted, because the audit log refers to them.
    """
    with transaction.atomic():
        administrators = User.objects.filter(is_active=True, is_superuser=True).select_for_update()
        if list(administrators) == [user] and not (is_active and is_admin):
            raise InputError("the site needs an administrator; promote another account first")
        user.is_active, user.is_superuser = is_active, is_admin
        user.save(update_fields=["is_active", "is_superuser"])


def hash_username(username: str) -> str:
    """Return the key under which failed sign-ins for `username` are counted.

    The key is a hash because users sometimes type their password into the username field.
    """
    return _compute_hmac("user name", _normalize_username(username).casefold())


def count_login_failures(**lookup: str) -> int:
    """Return the failed sign-ins within AXES_COOLOFF_TIME whose AccessAttempt matches `lookup`."""
    cutoff_time = timezone.now() - settings.AXES_COOLOFF_TIME
    attempts = AccessAttempt.objects.filter(attempt_time__gte=cutoff_time, **lookup)
    return int(attempts.aggregate(total=Sum("failures_since_start", default=0))["total"])


def clear_login_failures(user: User) -> None:
    """Delete the failed sign-ins of `user`, which ends a lockout."""
    AccessAttempt.objects.filter(username=hash_username(user.username)).delete()


def build_first_account_url() -> str | None:
    """Return the secret URL that creates the first account, or None if an account exists."""
    return None if has_accounts() else _build_url("first-account", _compute_first_account_token())


def is_valid_first_account_token(token: str) -> bool:
    """Return whether `token` is the token of `build_first_account_url`, and no account exists."""
    return constant_time_compare(token, _compute_first_account_token()) and not has_accounts()


def build_password_url(user: User) -> str:
    """Return a single-use URL at which `user` sets a password. It expires after three days."""
    encoded_id = urlsafe_base64_encode(str(user.pk).encode())
    return _build_url("set-password", encoded_id, default_token_generator.make_token(user))


def build_invitation_url(user: User) -> str:
    """Return `build_password_url(user)`, for an administrator to send to the user.

    Raises InputError if `user` has a password or has signed in, because the URL would give the
    administrator access to that user's studies.
    """
    if user.has_usable_password() or user.last_login:
        raise InputError(
            f"the account {user} is in use. To reset its password, run this on the server: "
            f"crowdsem user password {user} --link"
        )
    return build_password_url(user)


def build_sign_in_url(user: User) -> str:
    """Return a reusable URL that signs in as `user` until the password changes. The demo
    uses it.
    """
    return _build_url("enter", user.pk, _compute_sign_in_token(user))


def authenticate_sign_in_token(user_id: int, token: str) -> User | None:
    """Return the active account with `user_id` if `token` is the token of its sign-in URL, else
    None.
    """
    user = User.objects.filter(pk=user_id, is_active=True).first()
    return user if user and constant_time_compare(token, _compute_sign_in_token(user)) else None


def create_api_token(user: User, token_name: str) -> str:
    """Create an API token with all the roles of `user`, and return its secret.

    Only a hash is stored. Raises InputError if `token_name` is invalid, or if `user` is disabled or
    already has MAX_TOKENS tokens.
    """
    if not user.is_active:
        raise InputError(f"the account {user.username!r} is disabled")
    token_name = _normalize_token_name(token_name)
    if not 0 < len(token_name) <= MAX_TOKEN_NAME_LENGTH:
        raise InputError(f"a token's name has 1 to {MAX_TOKEN_NAME_LENGTH} characters")
    if user.api_tokens.count() >= MAX_TOKENS:
        raise InputError(f"an account has at most {MAX_TOKENS} tokens; revoke one first")
    secret = _API_TOKEN_PREFIX + secrets.token_hex(24)
    user.api_tokens.create(name=token_name, digest=_hash_secret(secret), suffix=secret[-4:])
    return secret


def has_api_token(user: User, token_name: str) -> bool:
    """Return whether `user` has an API token named `token_name`."""
    return user.api_tokens.filter(name=_normalize_token_name(token_name)).exists()


def list_api_tokens(user: User) -> QuerySet[ApiToken]:
    """Return the API tokens of `user`, newest first."""
    return user.api_tokens.all()


def revoke_api_token(user: User, token_id: int) -> None:
    """Delete the token with `token_id`. Raises NotFoundError unless it belongs to `user`."""
    get_or_raise(user.api_tokens.all(), pk=token_id).delete()


def authenticate_api_token(secret: str) -> User | None:
    """Return the active account that has the API token `secret`, or None."""
    tokens = ApiToken.objects.filter(digest=_hash_secret(secret), user__is_active=True)
    token, today = tokens.select_related("user").first(), timezone.localdate()
    if token and token.used_on != today:  # A date, so that most read requests need no write.
        ApiToken.objects.filter(pk=token.pk).update(used_on=today)
    return token.user if token else None


def _normalize_token_name(token_name: str) -> str:
    return " ".join(token_name.replace("\0", "").split())


def _hash_secret(secret: str) -> str:
    # The secret has 192 random bits, so a slow password hash would add no security.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _compute_hmac(salt: str, message: str) -> str:
    return salted_hmac(salt, message, algorithm="sha256").hexdigest()


def _compute_first_account_token() -> str:
    return _compute_hmac("first account", "")[:40]


def _compute_sign_in_token(user: User) -> str:
    # The password's salt binds the token to this database, even if two sites share a secret key.
    return _compute_hmac("sign in", f"{user.pk} {user.password}")[:40]


def _build_url(*path_segments: object) -> str:
    return "/".join(map(str, (settings.PUBLIC_URL, *path_segments, "")))


def _normalize_username(username: str) -> str:
    return unicodedata.normalize("NFKC", username.strip())


def _assign_password(user: User, password: str | None) -> None:
    """Validate `password` and set it on `user`, without saving. None sets an unusable password."""
    if password is not None:
        try:
            validate_password(password, user)
        except ValidationError as error:
            raise InputError(" ".join(error.messages)) from error
    user.set_password(password)


def list_memberships(study: Study) -> QuerySet[Membership]:
    """Return the memberships of `study` with their users, highest role first."""
    return study.memberships.select_related("user").order_by("-role", "pk")


def get_membership(study: Study, username: str) -> Membership:
    """Return the membership of `username` in `study`. Raises InputError if there is none."""
    user = get_account(username)
    if membership := list_memberships(study).filter(user=user).first():
        return membership
    raise InputError(f"{user} is not a member of this study")


def add_member(study: Study, username: str, role: int, acting_user: User) -> None:
    """Add `username` to `study` with `role`, and log the change as made by `acting_user`.

    Raises InputError if the account is unknown, disabled or a member already.
    """
    user = get_account(username)
    if not user.is_active:
        raise InputError(f"the account {user.username!r} is disabled")
    with lock_study(study.pk):
        if membership := study.memberships.filter(user=user).first():
            role_label = Role(membership.role).label.lower()
            raise InputError(f"{user} is already a member, with the role of {role_label}")
        _add_implicit_owners(study)
        _store_role(study, user, role, acting_user.username)


def change_member_role(study: Study, username: str, role: int, actor: str) -> None:
    """Give the member `username` of `study` the `role`, and log the change as made by `actor`.

    Raises InputError if `username` is not a member, or if no owner would remain.
    """
    with lock_study(study.pk):
        membership = get_membership(study, username)
        if membership.role != role:
            _store_role(study, membership.user, role, actor)


def _store_role(study: Study, user: User, role: int, actor: str) -> None:
    study.memberships.update_or_create(user=user, defaults={"role": role})
    _require_owner(study)
    log_event(study.pk, actor, f"gave {user} the role of {Role(role).label.lower()}")


def remove_member(study: Study, username: str, acting_user: User) -> None:
    """Remove `username` from `study`, and log the change as made by `acting_user`.

    Raises InputError if `username` is not a member or is the last owner.
    """
    user = get_account(username)
    with lock_study(study.pk):
        _add_implicit_owners(study)
        get_membership(study, username).delete()
        _require_owner(study)
        audit_action = "left the study" if user == acting_user else f"removed {user}"
        log_event(study.pk, acting_user.username, audit_action)


def _add_implicit_owners(study: Study) -> None:
    """If `study` has no members, store the administrators as its owners.

    They own such a study implicitly, and would otherwise lose access when a first member is added.
    """
    if not study.memberships.exists():
        Membership.objects.bulk_create(
            Membership(study=study, user=user, role=Role.OWNER)
            for user in User.objects.filter(is_superuser=True, is_active=True)
        )


def _require_owner(study: Study) -> None:
    if not study.memberships.filter(role=Role.OWNER, user__is_active=True).exists():
        raise InputError("a study needs an owner; make another member an owner first")
