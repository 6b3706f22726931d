"""The ranked views, each declared once for the command line, Python and the console."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from tocsin.errors import TocsinError
from tocsin.hunting import activity, channels, rarity
from tocsin.hunting.scope import Scope


@dataclass(frozen=True)
class HuntView:
    name: str
    meaning: str
    rows: Callable[[Scope, int | None], pl.DataFrame]  # The first so many, or all.
    events: str | None = None  # The type of event behind a row, if it is just one.
    text: str | None = None  # The column whose text those events hold.
    is_by_name: bool = False  # A row with a name stands for all the name's addresses.


VIEWS = {
    view.name: view
    for view in (
        HuntView("channels", "What each host calls, most like malware first.", channels.channels),
        HuntView(
            "beacons", "Calls on a timer, steadiest and least trusted first.", channels.beacons
        ),
        HuntView(
            "long-connections",
            "The longest connections, those with the outside first.",
            activity.long_connections,
        ),
        HuntView(
            "rare-destinations",
            "Domains and addresses outside that few hosts call, busiest first.",
            rarity.rare_destinations,
            is_by_name=True,
        ),
        HuntView(
            "rare-tls-clients",
            "TLS fingerprints that few hosts have.",
            rarity.rare_tls_clients,
            "tls",
            "fingerprint",
        ),
        HuntView(
            "rare-user-agents",
            "User agents that few hosts send.",
            rarity.rare_user_agents,
            "http",
            "user_agent",
        ),
        HuntView(
            "first-seen",
            "Domains and addresses outside, newest first.",
            rarity.first_seen,
            is_by_name=True,
        ),
        HuntView(
            "new-services", "Ports that answer on home hosts, newest first.", rarity.new_services
        ),
        HuntView(
            "uploads",
            "Bytes that left, in flows that sent more than they got. Largest first.",
            activity.uploads,
            is_by_name=True,
        ),
        HuntView(
            "downloads",
            "Files fetched over HTTP. Those from suspect servers are first, then programs.",
            activity.downloads,
            "http",
            "uri",
        ),
        HuntView(
            "logins",
            "Who logged in where. Success among failures is first, then failures.",
            activity.logins,
            "login",
            "user",
        ),
        HuntView(
            "lateral",
            "Remote access between home hosts, with what was written or run there.",
            activity.lateral,
        ),
        HuntView("top-talkers", "Home hosts by bytes sent and received.", activity.top_talkers),
    )
}


def view_named(name: str) -> HuntView:
    if view := VIEWS.get(name.strip().lower().replace("_", "-")):
        return view
    raise TocsinError(f'There is no view "{name}". Choose from {", ".join(VIEWS)}.')
