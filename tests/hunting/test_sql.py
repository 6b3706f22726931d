import pytest
from polars.testing import assert_frame_equal

import tocsin
from tests.command_line import app
from tests.hunting.samples import COMMAND, INFECTED, NEXT
from tocsin.hunting.sql import select
from tocsin.hunting.sql_pushdown import required_hosts


@pytest.mark.parametrize("table", ["flows", "http", "login", "arp"])
def test_tables_are_what_flows_and_events_give(table, stored):
    expected = (
        tocsin.read_flows(state=stored)
        if table == "flows"
        else tocsin.read_events(state=stored, type=table)
    )
    found = tocsin.query(f"FROM {table}", state=stored)
    assert_frame_equal(found, expected, check_row_order=False)


@pytest.mark.parametrize(
    ("sql", "row"),
    [
        (f"SELECT count(*), sum(src_bytes) FROM flows WHERE dst_ip = '{COMMAND}';", (60, 90_000)),
        ("SELECT max(f.duration) FROM (SELECT f FROM flows f)", (1800,)),
        ("SELECT max(b) FROM flows AS t(a, b)", (1800,)),
        ("SELECT max(COLUMNS('^dur')) FROM flows", (1800,)),
        ("SELECT max(#2) FROM flows -- a comment", (1800,)),
        ("SELECT count(*) FROM flows a JOIN flows b USING (start) WHERE a.duration > 999", (1,)),
        ("SELECT max(start) - min(start) FROM flows", (3540,)),
        ("SELECT address, names[1] FROM hosts ORDER BY risk DESC", (INFECTED, "pc-23")),
        ("SELECT sources FROM incidents WHERE kind = 'beacon'", ([INFECTED],)),
        ('SELECT dst_ip FROM channels WHERE "channel.timer" = 1', (COMMAND,)),
        ("SELECT l.dst_ip, s.dst_ip FROM login l JOIN smb s USING (dst_ip)", (NEXT, NEXT)),
    ],
)
def test_every_column_that_a_query_reaches_is_read(sql, row, stored):
    assert tocsin.query(sql, state=stored).row(0) == row


@pytest.mark.parametrize(
    "sql",
    [
        "FROM '{secret}'",
        "FROM read_csv('{secret}')",
        "SELECT (SELECT content FROM read_text('{secret}'))",
        "FROM query('FROM read_text(''{secret}'')')",
        "DESCRIBE '{secret}'",
        "FROM glob('{folder}/*')",
        "COPY (SELECT 1) TO '{folder}/new.csv'",
        "SELECT 1; COPY (SELECT 1) TO '{folder}/new.csv'",
        "ATTACH '{folder}/new.db'",
        "EXPORT DATABASE '{folder}/new'",
        "FROM enable_logging(storage = 'file', storage_path = '{folder}/new')",
        "SET enable_external_access = true",
        "LOAD '{secret}'",
        "DELETE FROM flows",
        "",
    ],
)
def test_a_query_reads_no_other_file_and_writes_none(sql, stored, tmp_path):
    (secret := tmp_path / "secret.csv").write_text("hunter2\n1\n", encoding="utf-8")
    with pytest.raises(tocsin.TocsinError, match=r"^A query (is one SELECT|reads only)"):
        tocsin.query(sql.format(secret=secret, folder=tmp_path), state=stored)
    assert list(tmp_path.iterdir()) == [secret]


def test_the_engine_may_reach_nothing_outside_and_cannot_be_told_to(stored):
    names = "enable_external_access", "autoinstall_known_extensions", "lock_configuration"
    sql = "SELECT " + ", ".join(f"current_setting('{name}')" for name in names)
    assert tocsin.query(sql, state=stored).row(0) == (False, False, True)


@pytest.mark.parametrize(
    ("sql", "hosts"),
    [
        ("FROM flows f WHERE f.SRC_IP = '{0}' AND dst_port > 0", 1),
        ("FROM flows WHERE src_ip = '{0}' OR dst_ip IN ('{0}', '{1}')", 3),
        ("FROM login WHERE dst_ip = '{1}'", 1),
        ("FROM flows WHERE src_ip = '{0}' OR dst_port = 443", 0),
        ("FROM flows WHERE NOT src_ip = '{0}'", 0),
        ("FROM flows WHERE src_ip IN ('{0}', 'none', NULL)", 0),
        ("FROM flows WHERE src_ip IN ('{0}', src_ip)", 0),
        ("SELECT (SELECT count(*) FROM flows) FROM flows WHERE src_ip = '{0}'", 0),
        ("SELECT count(*) FROM (SELECT '{0}' AS src_ip FROM flows) WHERE src_ip = '{0}'", 0),
    ],
)
def test_reading_only_a_querys_hosts_changes_no_result(sql, hosts, stored, monkeypatch):
    sql, found = sql.format(INFECTED, NEXT), []
    narrowed = tocsin.query(sql, state=stored)
    monkeypatch.setattr(
        "tocsin.hunting.sql.required_hosts", lambda *it: found.extend(required_hosts(*it)) or ()
    )
    assert_frame_equal(narrowed, tocsin.query(sql, state=stored), check_row_order=False)
    assert narrowed.height and len(found) == hosts


def test_mistakes_are_sentences(stored):
    with pytest.raises(tocsin.TocsinError, match=r'^Cannot run the query: .*"srcip".*"src_ip"'):
        tocsin.query("SELECT srcip FROM flows", state=stored)


@pytest.mark.parametrize("layout", ["text", "csv", "jsonl"])
def test_any_result_can_be_printed_and_stays_text(layout, stored, capfd):
    sql = "SELECT user_agent, [1], {'a': 1}, 'a'::BLOB, MAP {1: 2}, time::DATE, NULL FROM http"
    app(["query", sql, "--state", str(stored), "--format", layout], standalone_mode=False)
    text = capfd.readouterr().out
    assert {"text": "\\x1b", "csv": "'=1+1", "jsonl": "\\u001b"}[layout] in text


@pytest.mark.parametrize("time", ["'infinity'::TIMESTAMPTZ", "DATE '5000000-01-01'"])
def test_a_time_that_cannot_be_written_is_refused(time):
    with pytest.raises(tocsin.TocsinError, match="a time is out of range"):
        list(select(f"SELECT {time}", {}))


def test_a_limited_query_hands_over_no_more_than_its_memory():
    first = next(select("SELECT repeat('x', 500) FROM range(70000)", {}, 20))
    assert 0 < first.estimated_size("mb") < 20
