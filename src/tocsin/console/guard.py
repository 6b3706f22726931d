"""Authentication, CSRF and DNS-rebinding checks, and the security headers."""

import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from hashlib import sha256
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.datastructures import URL
from fastapi.responses import RedirectResponse

from tocsin.console.rendering import refusal
from tocsin.errors import TocsinError
from tocsin.sensor.endpoints import host_and_port

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_COOKIE = "tocsin"
_SESSION = re.compile("/session-[0-9a-f]{24}(?=/)")

Answer = Callable[[Request], Awaitable[Response]]


class Guard:
    """Scripts send the token in a header. A browser trades it, once, for a cookie.

    A browser sends a cookie to every port of a host, but only below the cookie's path. So a
    signed-in browser has the pages below a path that no other server can guess.
    """

    def __init__(self, token: str, names: Iterable[str] = ()) -> None:
        self._digest = _digest(token)
        self._session = f"/session-{_digest(f'path {token}')[:24]}"
        self._names = {"localhost", *names}

    async def __call__(self, request: Request, answer: Answer) -> Response:
        # The path of an earlier start is taken off too, so that signing in leads back to the page.
        session = match[0] if (match := _SESSION.match(request.scope["path"])) else ""
        request.scope["path"] = request.scope["path"].removeprefix(session)
        request.state.base = f"{session}/"
        response = self._intercepted(request) or await answer(request)
        response.headers.update(HEADERS)
        return response

    def _intercepted(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not self._answers_to(host):
            return refusal(request, 403, f'This console is not "{host}". --name adds a name.')
        if origin not in (None, f"http://{host}", f"https://{host}"):
            cure = "A proxy must pass on the Host header."
            return refusal(request, 403, f"Pages of other sites may not use this console. {cure}")
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        has_token = scheme.lower() == "bearer" and self._is_ours(_digest(bearer))
        if has_token or request.scope["path"].startswith("/static/"):
            return None
        if self._is_ours(_digest(request.query_params.get("token", ""))):
            return self._signed_in(request)
        if not self._is_ours(request.cookies.get(_COOKIE, "")):
            return refusal(request, 401, "The token is missing, wrong, or from an earlier start.")
        if request.method != "GET" and origin is None:
            return refusal(request, 403, "A change needs an Origin header, or a bearer token.")
        return None

    def _answers_to(self, header: str) -> bool:
        """Against DNS rebinding, the Host header must be a known name or an IP address."""
        with suppress(TocsinError, ValueError):
            name, _ = host_and_port(header, 80)
            return name in self._names or bool(ip_address(name))
        return False

    def _is_ours(self, digest: str) -> bool:
        return compare_digest(digest.encode(), self._digest.encode())

    def _signed_in(self, request: Request) -> Response:
        # With no scheme or host, since behind a proxy the browser's are not those seen here.
        page = URL(self._session + quote(request.scope["path"]))
        query = request.url.remove_query_params("token").query
        response = RedirectResponse(page.replace(query=query), 303)
        response.set_cookie(
            _COOKIE,
            self._digest,
            path=f"{self._session}/",
            secure=request.url.scheme == "https",
            httponly=True,
            samesite="lax",
        )
        return response


def _digest(token: str) -> str:
    return sha256(token.encode()).hexdigest()
