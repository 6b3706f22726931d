"""The sensor's metrics, as Prometheus collects them."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.registry import Collector

from tocsin.sensor.health import SensorHealth

METRICS = {
    "healthy": "1 if the sensor has no problem.",
    "failing": "1 while a part of the sensor fails.",
    "failures_total": "Failures of each part.",
    "read_total": "Packets, lines, datagrams, flows and events read.",
    "skipped_total": "Input that was left out, by reason.",
    "unusable_total": "Those of the skipped records that were damaged or refused.",
    "dropped_packets_total": "Packets or datagrams that the kernel had no room for.",
    "evicted_flows_total": "Flows ended early because too many were open.",
    "thinned_flows_total": "Flows from one-off sources that a sample stands for.",
    "unstored_flows_total": "Flows judged, but not kept, because the disk was nearly full.",
    "incidents": "Stored incidents, by status.",
    "outbox_waiting": "Incidents that a destination has yet to be told of.",
    "delivered_total": "Changes of incidents that a destination has accepted.",
    "undelivered_total": "Changes of incidents that a destination has refused for good.",
    "horizon_rows": "Rows of summaries within the horizon.",
    "horizon_seconds": "Time with traffic within the horizon.",
    "judgement_seconds": "How long the latest judgement of the whole horizon took.",
    "last_round_timestamp_seconds": "When the loop last came round.",
    "disk_free_bytes": "Room on the state directory's disk.",
}


class Metrics(Collector):
    def __init__(self, health: SensorHealth) -> None:
        self._health = health

    def collect(self) -> Iterator[Metric]:
        samples = self._health.samples()
        for name, meaning in METRICS.items():
            kind = "counter" if name.endswith("_total") else "gauge"
            family = Metric(f"tocsin_{name}".removesuffix("_total"), meaning, kind)
            for series in sorted(it for it in samples if it.name == name):
                family.add_sample(f"tocsin_{name}", dict(series.labels), samples[series])
            yield family
