"""Spark with two executor processes, against one machine. Every test uses the same session."""

import json
import os
import signal
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

pytest.importorskip("pyspark")

import tocsin
from tests.command_line import app
from tests.intrusion import ACCUSED, accused, write_intrusion
from tests.offices import ordinary
from tests.sources.zeek_samples import LOGS, write_logs
from tests.traffic import CLIENT, batch, calls, port_scan, talk
from tocsin.api.detection import detect_with, plan
from tocsin.api.spark import detect_spark
from tocsin.detectors.scan import Scan
from tocsin.outputs.flows import format_flows
from tocsin.outputs.tables import plain_types
from tocsin.runtime.cluster.driver import Sizes, SparkPipeline
from tocsin.runtime.cluster.files import file_splits
from tocsin.runtime.cluster.session import spark_context, start_session
from tocsin.simulation.attacks import ATTACKS
from tocsin.simulation.scenario import write_office
from tocsin.sources.format import Reading
from tocsin.sources.recognition import open_inputs

pytestmark = pytest.mark.xdist_group("spark")

MASTER = "local-cluster[2,1,1024]"
QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
SETTINGS = {
    "spark.driver.extraJavaOptions": QUICK_JAVA,
    "spark.executor.extraJavaOptions": QUICK_JAVA,
    "spark.network.timeout": "900s",
    "spark.python.authenticate.socketTimeout": "300s",
    "spark.shuffle.io.maxRetries": "0",  # A killed executor does not come back.
}


@pytest.fixture(scope="module")
def spark(tool):
    tool("java")
    options = " ".join(f'--conf "{name}={value}"' for name, value in SETTINGS.items())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_SUBMIT_ARGS", f"{options} pyspark-shell")
        session = start_session(MASTER)
        yield session
        session.stop()


def table(flows):
    return plain_types(format_flows(batch(flows).flows))


def on_executors(spark, pipeline, inputs, sizes, **options):
    reading = Reading(**options)
    with spark_context(spark) as context:
        pipeline = replace(pipeline, keys_contacts=False)  # As `detect` without a state.
        pipeline = SparkPipeline(**vars(pipeline), context=context, sizes=sizes)
        detection = pipeline.run_on_files(open_inputs(inputs, reading), reading)
    return replace(detection, tally=reading.tally)


def test_a_borrowed_session_runs_one_thread_a_task_and_is_left_as_it_was(spark):
    with spark_context(spark) as context:
        assert context.parallelize([0], 1).map(lambda _: pl.thread_pool_size()).collect() == [1]
    assert "POLARS_MAX_THREADS" not in spark.sparkContext.environment


def test_the_command_ships_a_capture_and_prints_what_one_machine_does(spark, tmp_path):
    write_office(tmp_path / "office.pcap", ATTACKS)
    command = ["detect", str(tmp_path / "office.pcap"), "--format", "jsonl"]
    alone = CliRunner().invoke(app, command)
    command += ["--state", str(tmp_path / "state")]
    together = CliRunner().invoke(app, [*command, "--spark", MASTER], catch_exceptions=False)
    assert len({json.loads(line)["kind"] for line in alone.stdout.splitlines()}) >= 8
    assert (together.stdout, together.stderr) == (alone.stdout, alone.stderr)
    assert list((tmp_path / "state").rglob("*.parquet"))


def test_what_only_events_show_is_found_as_on_one_machine(spark, tmp_path):
    expected = tocsin.detect(path := write_intrusion(tmp_path / "intrusion.pcap"))
    assert accused(expected) == ACCUSED
    assert tocsin.detect(path, spark=spark) == expected


def test_a_data_frame_is_judged_with_a_model_and_settings(spark, tmp_path, caplog):
    def spam(bot, hour):
        return [
            talk(3_600 * hour + n * n, bot, "203.0.113.25", 5222, 40_000 + n) for n in range(15)
        ]

    attacks = table([flow for n in range(8) for flow in spam(f"10.0.0.{90 + n}", n)])
    labelled = [table(ordinary(8, label="Normal")), attacks.with_columns(label=pl.lit("Spam"))]
    config = tmp_path / "site.toml"
    config.write_text('home = ["10.0.0.0/24"]')
    options = {"model": tocsin.train(pl.concat(labelled), method="boosted-trees"), "config": config}
    flows = table(ordinary(2, 24, 1) + spam("10.0.0.77", 25) + port_scan(at=24 * 3_600))
    flows[5, "src_ip"] = "nobody"
    flows.write_parquet(path := tmp_path / "flows.parquet")
    expected = tocsin.detect(path, **options)
    found = detect_spark(spark.read.parquet(str(path)).repartition(2), **options).collect()
    assert {it.kind for it in expected} >= {"classified", "scan"}
    assert [row.json for row in found] == [json.dumps(it.to_dict()) for it in expected]
    assert [(row.sources, row.start.timestamp()) for row in found] == [
        (it.sources, it.start.timestamp()) for it in expected
    ]
    assert "bad_src_ip: 1" in caplog.text
    with pytest.raises(tocsin.TocsinError, match="lacks start, dst_ip"):
        detect_spark(spark.range(1).toDF("src_ip"))


def test_zeek_logs_are_joined_and_duplicates_dropped_on_the_executors(spark, tmp_path):
    flows = table(ordinary(6) + port_scan() + calls(port=443, count=300)).sort("start")
    ends = {"id.orig_h": "src_ip", "id.resp_h": "dst_ip", "id.resp_p": "dst_port"}
    log = flows.select(
        ts=pl.col("start").dt.epoch("us") / 1e6,
        uid=pl.format("C{}", pl.row_index()),
        **ends,
        proto="protocol",
        conn_state="state",
        orig_pkts="src_packets",
        resp_pkts="dst_packets",
        orig_ip_bytes="src_bytes",
        resp_ip_bytes="dst_bytes",
    )
    log[:700].write_ndjson(tmp_path / "conn.1.log")
    log[100:].write_ndjson(tmp_path / "conn.2.log")
    secure = log.filter(pl.col("id.resp_p") == 443).select("ts", "uid", *ends)
    secure.with_columns(server_name=pl.lit("calls.example")).write_ndjson(tmp_path / "ssl.log")
    lookup = {"query": pl.lit("desk.example"), "qtype": 1, "rcode": 0, "answers": [CLIENT]}
    secure[:1].with_columns(**lookup, uid=pl.lit("D")).write_ndjson(tmp_path / "dns.log")
    (tmp_path / "notes.txt").write_text("Nothing to see.")
    (config := tmp_path / ".site.toml").write_text('[watchlist]\ndomains = ["calls.example"]')
    expected = tocsin.detect(tmp_path, config=config)
    assert expected.tally.skipped == {"repeated_flow": 600, "unrecognised_file": 1}
    assert any("calls.example" in it.summary for it in expected)
    assert any(it.names.get(CLIENT) == "desk.example" for it in expected)
    assert on_executors(spark, plan(config=config), tmp_path, Sizes()) == expected


def test_a_period_without_traffic_is_refused_as_on_one_machine(spark, tmp_path):
    table(port_scan()).write_parquet(path := tmp_path / "flows.parquet")
    with pytest.raises(tocsin.TocsinError, match="has no traffic since 2030-01-01"):
        tocsin.detect(path, spark=spark, since="2030-01-01")


def test_a_file_that_the_executors_lack_is_left_to_the_driver(spark, tmp_path):
    table(port_scan()).write_parquet(path := tmp_path / "flows.parquet")
    opened = open_inputs(path, reading := Reading())

    class Elsewhere(SparkPipeline):
        def judge(self, store):
            path.unlink()
            return super().judge(store)

    pipeline = Elsewhere(**vars(plan()), context=spark.sparkContext)
    assert pipeline.run_on_files(opened, reading) is None
    assert reading.tally.warnings[0].endswith(f"{path} is missing or has another size there.")


def test_a_host_with_half_the_flows_and_a_killed_executor_change_nothing(spark, tmp_path):
    mark = tmp_path / "killed"

    class Fatal(Scan):
        """Kills the executor that runs it, once, when both hold summaries."""

        def screen(self, shard, site):
            if not mark.exists():
                daemon = Path(f"/proc/{os.getppid()}/stat").read_text()
                executor = int(daemon.rpartition(")")[2].split()[1])
                assert b"ExecutorBackend" in Path(f"/proc/{executor}/cmdline").read_bytes()
                mark.touch(exist_ok=False)
                os.kill(executor, signal.SIGKILL)
            return super().screen(shard, site)

    others = ordinary(10) + calls(src="10.0.0.20")
    table(others + port_scan(ports=len(others))).write_parquet(path := tmp_path / "flows.parquet")
    period = {"until": "2024-05-06 17:00"}
    expected = detect_with(pipeline := plan(), path, Reading(**period))
    assert expected[0].flows == len(others)
    assert expected.tally.skipped["flow_not_asked_for"]
    detectors = [Fatal() if isinstance(it, Scan) else it for it in pipeline.detectors]
    sizes = Sizes(flows_read=1_000, flows_in_partition=1_000, rows_in_memory=1_000)
    found = on_executors(spark, replace(pipeline, detectors=detectors), path, sizes, **period)
    assert mark.exists()
    assert found == expected


def test_inputs_that_cannot_be_split_are_read_on_the_driver(tmp_path):
    flows = table(port_scan())
    flows.write_parquet(parquet := tmp_path / "flows.parquet")
    flows.rename({"src_ip": "client"}).write_csv(mapped := tmp_path / "mapped.csv")
    write_office(capture := tmp_path / "office.pcap", minutes=1)

    def rows(inputs, **options):
        return [piece.rows for piece in file_splits(open_inputs(inputs, Reading(**options)), 150)]

    assert rows(parquet) == [range(150), range(150, 200)]
    assert rows(capture) == rows([parquet, capture]) == rows([parquet, flows]) == []
    assert rows(mapped, columns={"src_ip": "client"}) == []


def test_events_are_joined_and_counted_on_the_executors_as_on_one_machine(spark, tmp_path):
    write_logs(tmp_path, logs=LOGS | {"ssh-copy": LOGS["ssh"]})
    expected = tocsin.detect(tmp_path).tally
    found = on_executors(spark, plan(), tmp_path, Sizes(rows_in_memory=5)).tally
    assert (+found.read, found.skipped) == (+expected.read, {"repeated_login": 3})
