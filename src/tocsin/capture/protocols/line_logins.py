"""Logins of FTP, SMTP, POP3 and IMAP, whose commands and replies are lines of text."""

import numpy as np
import polars as pl

from tocsin.capture import catalog
from tocsin.capture.messages import END, Events, Messages
from tocsin.capture.protocols.decoding import ORIGIN, EagerParser, as_text, opened
from tocsin.capture.protocols.exchanges import Exchanges, Facts
from tocsin.records.events.login import LOGIN
from tocsin.records.tally import Tally

_PROTOCOLS = ("ftp", "smtp", "pop3", "imap")
_VERBS = {
    "ftp": "USER|PASS",
    "smtp": "AUTH|DATA|BDAT",
    "pop3": "USER|PASS|APOP|AUTH",
    "imap": "LOGIN|AUTHENTICATE|APPEND",
}
# Replies that end an attempt. Others greet, or ask the client to go on.
_REPLIES = {
    "ftp": r"^()(?:(23[02])|([45]\d\d))(?: |$)",
    "smtp": r"^()(?:(235)|([45]\d\d))(?: |$)",
    "pop3": r"^()(?:(\+OK)|-(ERR))",
    "imap": r"(?i)^([^ *+]+) (?:(OK)|(NO|BAD))(?: |$)",
}
# How they can start. Most of a server's other lines are mail, and are dropped unread.
_REPLY_STARTS = {"ftp": b"245", "smtp": b"245", "pop3": b"+-", "imap": bytes(range(256))}
_GREETING = r"^(?:220[ -]|\+OK |\* OK )(.*)"
_MAIL_FOLLOWS = ["DATA", "BDAT", "APPEND"]
# What comes before and after the account in a SASL mechanism's first response.
_ACCOUNT_BETWEEN = {
    "plain": (b"\0", b"\0"),
    "login": (b"", None),
    "cram-md5": (b"", b" "),
    "xoauth2": (b"user=", b"\1"),
}
_PLACE = ORIGIN[:3]
_VERB, _LINE = pl.col("verb"), pl.col("line")


class LineLoginParser(EagerParser):
    def __init__(self) -> None:
        self._mail, self._greetings, self._before = Facts(), Facts(), Facts()
        self._exchanges, self._count = Exchanges(), 0

    def parse(self, messages: Messages, tally: Tally) -> Events:
        lines, ended = self._lines(messages)
        # The text of a mail can look like a command, and can hold secrets.
        mail = lines.filter(_VERB.is_in(_MAIL_FOLLOWS)).select(*_PLACE, in_mail=True)
        lines = self._mail.look_up(lines, mail, ended).filter(pl.col("in_mail").is_null())
        greetings = lines.filter(~pl.col("from_client"), number=0).select(
            *_PLACE, server_software=_LINE.str.extract(_GREETING)
        )
        commands = self._greetings.look_up(lines.filter("from_client"), greetings, ended)
        replies = lines.filter(pl.col("success").is_not_null())

        # What the next line goes on with: a password after USER, or a mechanism's first response.
        is_sasl = _VERB.str.starts_with("AUTH")
        argument, rest = pl.col("argument"), pl.col("rest")
        awaits = is_sasl & rest.is_null() & argument.is_not_null()
        begun = commands.select(
            *_PLACE,
            named=pl.when(_VERB == "USER").then(argument + rest.fill_null("")),
            awaited=pl.when(awaits).then(argument.str.to_lowercase()),
            awaited_tag=pl.when(awaits).then("tag"),
        )
        refused = replies.filter(~pl.col("success"))[_PLACE]
        commands = self._before.look_up(
            commands, pl.concat([begun, refused], how="diagonal"), ended
        )

        goes_on = pl.col("awaited").is_not_null() & (_LINE != "*")
        attempts = commands.filter(goes_on | (_VERB.is_not_null() & ~awaits)).with_columns(
            mechanism=pl.when(goes_on)
            .then("awaited")
            .when(is_sasl)
            .then(argument.str.to_lowercase()),
            # After a loss, the line may be the password's.
            response=pl.when(goes_on, ~pl.col("after_gap")).then(_LINE).when(~goes_on).then(rest),
            tag=pl.when(goes_on).then("awaited_tag").otherwise("tag"),
        )
        attempts = attempts.filter(
            pl.col("mechanism").is_not_null() | _VERB.is_in(["USER", "PASS", "APOP", "LOGIN"])
        )
        by_tag = pl.col("tag").fill_null("").hash().reinterpret(signed=True).alias("key")
        settled = self._exchanges.pair(
            _with_account(attempts).with_columns(by_tag),
            replies.select("connection", by_tag, "order", "success", "error"),
            ended,
        )
        # USER alone is an attempt only if it is refused, or if FTP asks for no password.
        is_final = ~pl.col("success") | (pl.col("success") & (pl.col("protocol") == "ftp"))
        return {LOGIN: settled.filter(_VERB.ne_missing("USER") | is_final)}

    def _lines(self, messages: Messages) -> tuple[pl.DataFrame, np.ndarray]:
        # A connection that was taken for FTP can end as that, and go on as SMTP.
        rows = messages.rows.take(np.flatnonzero(_may_matter(messages)))
        rows["connection"] = 2 * rows["connection"] + (rows["protocol"] == catalog.number("ftp"))
        said, ended = opened(Messages(rows, messages.data))
        starts, ends = said["start"].to_numpy(), said["end"].to_numpy()
        for newline in b"\n\r":
            ends = ends - ((ends > starts) & (messages.data[ends - 1] == newline))
        names = {catalog.number(name): name for name in _PROTOCOLS}
        lines = said.with_columns(
            line=messages.texts(starts, ends).str.strip_chars_end(" "),
            number=rows["number"][rows["part"] != END],
            after_gap=rows["after_gap"][rows["part"] != END],
            protocol=pl.col("variant").replace_strict(names),
            key=pl.lit(0, pl.Int64),
            order=np.arange(self._count, self._count + len(said)),
        )
        self._count += len(lines)
        present = lines["protocol"].unique().to_list() or _PROTOCOLS[:1]
        return pl.concat(_parsed(lines.filter(protocol=name), name) for name in present), ended


def _may_matter(messages: Messages) -> np.ndarray:
    rows = messages.rows
    starts_reply = np.zeros((len(catalog.PROTOCOLS), 256), bool)
    for name, starts in _REPLY_STARTS.items():
        starts_reply[catalog.number(name), list(starts)] = True
    matters = rows["from_client"] | (rows["number"] == 0) | (rows["length"] == 0)
    others = np.flatnonzero(~matters)
    matters[others] = starts_reply[rows["protocol"][others], messages.data[rows["offset"][others]]]
    return matters  # type: ignore[no-any-return]


def _parsed(lines: pl.DataFrame, protocol: str) -> pl.DataFrame:
    tag = r"(\S+) " if protocol == "imap" else "()"
    pattern = rf'(?i)^{tag}({_VERBS[protocol]})(?: +("(?:[^"\\]|\\.)*"|\S+)( .*)?)? *$'
    command = pl.when("from_client").then(_LINE).str.extract_groups(pattern).alias("command")
    reply = pl.when(~pl.col("from_client")).then(_LINE).str.extract_groups(_REPLIES[protocol])
    said, told = pl.col("command").struct, pl.col("reply").struct
    return (
        lines.with_columns(command, reply=reply)
        .with_columns(
            tag=pl.coalesce(said[0], told[0]),
            verb=said[1].str.to_uppercase(),
            argument=said[2],
            rest=said[3],
            success=pl.when(told[0].is_not_null()).then(told[1].is_not_null()),
            error=told[2],
        )
        .drop("command", "reply")
    )


def _with_account(attempts: pl.DataFrame) -> pl.DataFrame:
    """Extract the account and drop the lines, which may hold passwords."""
    mechanism, argument = pl.col("mechanism"), pl.col("argument")
    response = pl.col("response").str.strip_chars().str.decode("base64", strict=False)
    accounts = []
    for name, (before, after) in _ACCOUNT_BETWEEN.items():
        account = (
            response.bin.slice(response.bin.find(before) + len(before)) if before else response
        )
        if after:
            account = account.bin.head(account.bin.find(after))
        accounts.append(pl.when(mechanism == name).then(account))
    encoded = attempts.select(pl.coalesce(accounts)).to_series()
    is_literal = argument.str.starts_with("{")  # IMAP sends it on the next line, with the password.
    return attempts.select(
        *ORIGIN,
        "protocol",
        "server_software",
        verb=pl.when(mechanism.is_null()).then(_VERB),
        method=mechanism.fill_null(pl.when(_VERB == "APOP").then(pl.lit("apop"))).fill_null(
            "plain"
        ),
        user=pl.when(mechanism.is_not_null())
        .then(as_text(encoded))
        .when(_VERB == "PASS")
        .then("named")
        .when(_VERB == "USER")
        .then(argument + pl.col("rest").fill_null(""))
        .when(~is_literal)
        .then(argument.str.strip_chars('"'))
        .str.replace(r"\?.*", ""),  # A control character, after which another command may follow.
        tag="tag",
    )
