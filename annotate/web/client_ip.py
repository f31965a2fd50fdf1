"""Identifying a client for rate limits without storing its IP address."""

from contextlib import suppress
from ipaddress import IPv6Address, ip_address

from django.conf import settings
from django.http import HttpRequest
from django.utils import timezone
from django.utils.crypto import salted_hmac


def hash_client_ip(request: HttpRequest) -> str:
    """Return a keyed hash of the IP address that sent `request`. The key changes every day.

    The hash is formatted as an IPv6 address, because django-axes stores it in an IP address field.
    """
    client_ip = request.META.get("REMOTE_ADDR", "")
    if settings.BEHIND_PROXY:
        # Our proxy appends the last entry. The client can forge the earlier ones.
        client_ip = request.headers.get("X-Forwarded-For", client_ip).split(",")[-1].strip()
    with suppress(ValueError):
        if isinstance(parsed_ip := ip_address(client_ip), IPv6Address):
            # One subscriber has a whole /64 prefix.
            client_ip = str(parsed_ip.ipv4_mapped or parsed_ip.packed[:8].hex())
    digest = salted_hmac(f"address {timezone.now():%F}", client_ip, algorithm="sha256").digest()
    return str(IPv6Address(b"\xfd" + digest[:15]))
