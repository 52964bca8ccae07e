"""Who may call: anyone on this machine, or with KALLOS_API_KEY set, whoever has the key."""

import hashlib
import hmac
import ipaddress

from fastapi import HTTPException


def digest_of(key: str) -> bytes:
    """Replicas hold this and not the key, because Ray's dashboard shows their arguments."""
    return hashlib.sha256(key.encode()).digest()


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def check_access(key_digest: bytes | None, token: str | None, client_host: str) -> None:
    if key_digest is None:
        # `serve deploy` picks the address that is bound, so the caller's is checked too.
        if not is_loopback(client_host):
            raise _denied("this server has no KALLOS_API_KEY, so it answers only its own machine")
    elif token is None:
        raise _denied("this server needs its API key, sent as `Authorization: Bearer KEY`")
    elif not hmac.compare_digest(digest_of(token), key_digest):
        raise _denied("the API key is wrong")


def _denied(detail: str) -> HTTPException:
    return HTTPException(401, detail, headers={"WWW-Authenticate": "Bearer"})
