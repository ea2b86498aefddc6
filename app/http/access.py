"""Who may use the HTTP API: holders of the token, or with no token this machine alone."""

import base64
import hmac
import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.types import Scope

PROBES = ("/health", "/ready")
# Basic makes a browser ask for the token, so the dashboard needs no sign-in page and no cookie.
CHALLENGE = {"WWW-Authenticate": 'Basic realm="toprecs", charset="UTF-8", Bearer realm="toprecs"'}

Headers = dict[bytes, bytes]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def admit(scope: Scope, token: str | None) -> None:
    """Raise unless the request may go on."""
    if scope["path"] in PROBES:
        return
    headers: Headers = dict(scope["headers"])
    if _from_another_site(headers) and not _opens_dashboard(scope, headers):
        raise HTTPException(403, "requests from another site's pages are refused")
    if token:
        if not hmac.compare_digest(_offered_token(headers), token.encode()):
            raise HTTPException(401, "send the token as `Authorization: Bearer TOKEN`", CHALLENGE)
    elif not _names_this_machine(headers.get(b"host", b"")):
        # A site can point its own name at 127.0.0.1, and the browser then lets its pages read.
        raise HTTPException(403, "with no `token` set, the host must be localhost or 127.0.0.1")


def _from_another_site(headers: Headers) -> bool:
    if b"sec-fetch-site" in headers:
        return headers[b"sec-fetch-site"] not in (b"same-origin", b"none")
    # Browsers send no Sec-Fetch headers over plain HTTP to other machines.
    return b"origin" in headers and headers[b"origin"].partition(b"://")[2] != headers.get(b"host")


def _opens_dashboard(scope: Scope, headers: Headers) -> bool:
    """A link to the dashboard may stand on any page."""
    opens_page = headers.get(b"sec-fetch-dest") == b"document"
    return opens_page and (scope["method"], scope["path"]) == ("GET", "/")


@lru_cache(maxsize=16)
def _names_this_machine(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit("//" + host.decode()).hostname or "")
    except ValueError:
        return False


def _offered_token(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    try:
        is_basic = scheme.lower() == b"basic"
        return base64.b64decode(credentials).partition(b":")[2] if is_basic else b""
    except ValueError:
        return b""
