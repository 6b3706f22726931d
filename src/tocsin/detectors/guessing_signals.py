"""The signals of password guessing, as flows show it: short sessions that are all alike."""

import polars as pl

from tocsin.verdict.scorecard import Scorecard, Signal, exceeding, log_ramp, ramp, reaching
from tocsin.verdict.tuning import Option, Tuning

MIN_LOGINS = Option(
    "brute_force.min_logins",
    14,
    "Sessions in ten minutes on `login_ports`, or on any port where a login service is recognised.",
)
MIN_PROGRAM_LOGINS = Option(
    "brute_force.min_program_logins",
    60,
    "Sessions in ten minutes on `mail_and_share_ports` and `back_end_ports`.",
)
MIN_REQUESTS = Option(
    "brute_force.min_requests", 300, "Sessions in ten minutes on `request_ports` at home."
)
MIN_SESSIONS = Option(
    "brute_force.min_sessions", 150, "Sessions in ten minutes on a port in no list."
)
MIN_SLOW_LOGINS = Option("brute_force.min_slow_logins", 30, "Logins in a day, from outside.")
MIN_SPRAYED = Option("brute_force.min_sprayed", 10, "Hosts with like logins in an hour.")
MIN_PROGRAM_SPRAYED = Option(
    "brute_force.min_program_sprayed",
    25,
    "Hosts with like logins in an hour, on ports that programs log in to.",
)
MIN_COMMANDS = Option(
    "brute_force.min_commands", 200, "Packets of quick commands to an FTP server."
)
MIN_PERSISTENT = Option(
    "brute_force.min_persistent", 1_000, "Sessions in ten minutes by one of several outsiders."
)

BY_PORT = {
    "login": MIN_LOGINS,
    "program": MIN_PROGRAM_LOGINS,
    "web": MIN_REQUESTS,
    "other": MIN_SESSIONS,
}
SPRAYED_BY_PORT = {"login": MIN_SPRAYED, "program": MIN_PROGRAM_SPRAYED}
# In doublings. A login server that is overrun cuts some sessions short, so those vary most.
_MAX_SPREAD = {"login": 1.2, "program": 0.3, "web": 0.3, "other": 0.15}

_sessions, _shape, _kind = pl.col("dialogues"), pl.col("shape"), pl.col("port_kind")
_is_login, _takes_logins = _kind == "login", _kind.is_in(["login", "program"])
_is_burst, _knocks, _succeeded = _shape == "burst", pl.col("knocks"), pl.col("succeeded")
_stands_out = _takes_logins & (_shape != "slow") & ~_knocks
# What a host does for most of the time that it is seen.
_is_constant = ramp(pl.col("own_share"), 0.25, 0.5) * (pl.col("active_minutes") >= 30)


def multiple(tuning: Tuning) -> pl.Expr:
    """How many times a row meets the minimum for its shape and its sort of port."""

    def by_port(options: dict[str, Option]) -> pl.Expr:
        minimums = {kind: float(tuning[option]) for kind, option in options.items()}
        return _kind.replace_strict(minimums, default=None, return_dtype=pl.Float64)

    commands = pl.col("commands")
    quick_commands = pl.min_horizontal(
        commands / tuning[MIN_COMMANDS], commands / _sessions / 20, 3 * commands / pl.col("seconds")
    )
    return (
        pl.when(_is_burst)
        .then(_sessions / by_port(BY_PORT))
        .when(_shape == "slow")
        .then(_sessions / tuning[MIN_SLOW_LOGINS])
        .when(_shape == "spray")
        .then(pl.col("servers") / by_port(SPRAYED_BY_PORT))
        .otherwise(quick_commands)
    )


def _many(name: str, shapes: list[str], sentence: str) -> Signal:
    return Signal(name, 9, lambda it: reaching(multiple(it)) * _shape.is_in(shapes), sentence)


BRUTE_FORCE = Scorecard(
    "brute_force",
    -10,
    (
        _many("many_sessions", ["burst", "slow"], "{dialogues:,} short sessions with one server"),
        _many("many_servers", ["spray"], "short sessions of one size with {servers:,} servers"),
        _many("many_commands", ["commands"], "{commands:,} packets of quick FTP commands"),
        Signal("login_service", 2, _stands_out, "this service takes passwords"),
        Signal(
            "very_many",
            8,
            lambda tuning: exceeding(multiple(tuning)) * _stands_out,
            "far more than a person or a script logs in",
        ),
        Signal(
            "parallel",
            2.5,
            lambda tuning: (
                ramp(_sessions / pl.col("opening"), 1.5, 2.5)
                * ramp(multiple(tuning), 0.5, 0.7)
                * (_is_login & _is_burst & ~_knocks)
            ),
            "it opens several logins at once, as guessing tools do",
        ),
        Signal(
            "persistent",
            2,
            lambda tuning: (
                ramp(_sessions / tuning[MIN_PERSISTENT], 0.75, 1.25)
                * (_takes_logins & _is_burst & _knocks)
            ),
            "it stands out from the other outsiders that try this server",
        ),
        Signal(
            "varied",
            -7,
            ramp(pl.col("spread") / _kind.replace_strict(_MAX_SPREAD), 0.8, 1.6)
            * _shape.is_in(["burst", "slow"]),
            "the sessions differ in size, as work does",
        ),
        Signal(
            "long_sessions",
            -7,
            ramp(pl.col("bulky") / _sessions, 0.1, 0.3),
            "{bulky:,} other sessions were long, so its logins work",
        ),
        Signal(
            "logins_succeed",
            -11,
            pl.max_horizontal(
                ramp(_succeeded / (_succeeded + pl.col("failed")), 0.5, 0.9)
                * ramp(_succeeded / _sessions, 0.1, 0.4),
                # A client may try other methods or keys first, in each session.
                ramp(_succeeded / _sessions, 0.5, 0.9),
            ),
            "{succeeded:,} of its logins succeeded, and {failed:,} failed",
        ),
        Signal(
            "room_for_work",
            -3,
            log_ramp(pl.col("size"), 10_000, 14_000) * _is_login,
            "at {size:,.0f} bytes, a session holds more than a failed login",
        ),
        Signal(
            "transfers",
            -11,
            ramp(pl.col("transfers") / _sessions, 0.25, 0.5),
            "its FTP logins were followed by transfers",
        ),
        Signal(
            "job",
            -8.5,
            _is_constant * log_ramp(pl.col("active_minutes"), 2, 240) * ~_is_login,
            "it did the same for most of the time that it was seen: {active_minutes:,} minutes",
        ),
        Signal(
            "health_check",
            -5,
            _is_constant * (_is_login & pl.col("is_leisurely") & ~pl.col("inbound")),
            "it calls all the time, once a minute at most, as a monitor does",
        ),
        Signal(
            "back_end",
            -3.5,
            pl.max_horizontal(
                ramp(pl.col("busiest_minute"), 60, 45), pl.col("lingering") * 2 > _sessions
            )
            * (pl.col("is_back_end") & _is_burst),
            "programs log in to databases and directories at this pace, or keep a pool open",
        ),
    ),
)
