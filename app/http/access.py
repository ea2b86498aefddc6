"""Who may use the HTTP API: holders of a token, or with no token this machine alone."""

import base64
import hmac
import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.routing import Match, Route
from starlette.types import Scope

PROBES = ("/health", "/ready", "/readable")
# Basic makes a browser ask for the token, so the dashboard needs no sign-in page and no cookie.
CHALLENGE = {"WWW-Authenticate": 'Basic realm="toprecs", charset="UTF-8", Bearer realm="toprecs"'}

_PROXY_HEADERS = (b"forwarded", b"via", b"x-forwarded-", b"x-real-ip")

Headers = dict[bytes, bytes]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True, repr=False)
class Access:
    """`token` allows every request, and `read_token` only those for the `readable` routes."""

    token: str | None
    read_token: str | None
    readable: Sequence[Route]

    def check(self, scope: Scope) -> None:
        """Raise unless the request may go on."""
        if scope["path"] in PROBES:
            return
        headers: Headers = dict(scope["headers"])
        if _from_another_site(headers) and not _opens_dashboard(scope, headers):
            raise HTTPException(403, "requests from another site's pages are refused")
        if not (self.token or self.read_token):
            return _check_local(headers)
        offered = _offered_token(headers)
        if _is_token(offered, self.token):
            return
        if not _is_token(offered, self.read_token):
            raise HTTPException(401, "send the token as `Authorization: Bearer TOKEN`", CHALLENGE)
        if not any(route.matches(scope)[0] is Match.FULL for route in self.readable):
            raise HTTPException(403, "`read_token` gets only lists and metrics; this needs `token`")


def _check_local(headers: Headers) -> None:
    if not _names_this_machine(headers.get(b"host", b"")):
        # A site can point its own name at 127.0.0.1, and the browser then lets its pages read.
        raise HTTPException(403, "with no `token` set, the host must be localhost or 127.0.0.1")
    for name in headers:
        if name.startswith(_PROXY_HEADERS):  # A local proxy makes anyone's request look local.
            raise HTTPException(403, "a request through a proxy needs a token: set TOPRECS_TOKEN")


def _is_token(offered: bytes, token: str | None) -> bool:
    return token is not None and hmac.compare_digest(offered, token.encode())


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
        user, _, password = base64.b64decode(credentials if is_basic else b"").partition(b":")
        return password or user  # Segment's libraries send their key as the user.
    except ValueError:
        return b""
