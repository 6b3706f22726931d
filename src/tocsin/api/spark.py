"""`tocsin.detect_spark`."""

import json
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tocsin.api.detection import plan
from tocsin.errors import TocsinError
from tocsin.files import File
from tocsin.outputs.terminal import remarks
from tocsin.records.incident import Incident
from tocsin.runtime.cluster.session import spark_context
from tocsin.sources.format import Reading

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from tocsin.learning.model import Model

_log = logging.getLogger(__name__)

_FIELDS = {
    "id": "string",
    "kind": "string",
    "severity": "string",
    "score": "double",
    "start": "timestamp",
    "end": "timestamp",
    "sources": "array<string>",
    "source_count": "long",
    "targets": "array<string>",
    "target_count": "long",
    "flows": "long",
    "summary": "string",
    "techniques": "array<string>",
    "names": "map<string, string>",
    "filter": "string",
}
_SCHEMA = ", ".join(f"`{name}` {kind}" for name, kind in (*_FIELDS.items(), ("json", "string")))


def detect_spark(
    flows: "DataFrame",
    model: "Model | File | None" = None,
    home: str | Iterable[str] = (),
    budget: float = 5,
    config: File | None = None,
    timezone: str = "UTC",
    intel: File | Iterable[File] = (),
) -> "DataFrame":
    """Find incidents in a Spark DataFrame of flows, and return a DataFrame of them, worst first.

    The flows have the columns of `read_flows`, of which `start`, `src_ip` and `dst_ip` are
    required. An incident's `json` holds all of it. Whatever had to be skipped is logged as a
    warning. The options are those of `detect`.
    """
    if not hasattr(flows, "mapInArrow"):
        raise TocsinError(
            f"Expected a Spark DataFrame, not {type(flows).__module__}.{type(flows).__name__}. "
            "For files and other tables, use detect(..., spark=MASTER)."
        )
    pipeline, reading = plan(model, home, budget, config, intel=intel), Reading(timezone)
    with spark_context(flows.sparkSession) as context:
        from tocsin.runtime.cluster.driver import SparkPipeline

        detection = SparkPipeline(**vars(pipeline), context=context).run_on_frame(flows, reading)
    for remark in remarks(detection):
        _log.info(remark)
    _log.log(logging.WARNING if reading.tally.skipped else logging.INFO, reading.tally.sentence())
    return flows.sparkSession.createDataFrame([_row(it) for it in detection], _SCHEMA)


def _row(incident: Incident) -> tuple[Any, ...]:
    return *(getattr(incident, name) for name in _FIELDS), json.dumps(incident.to_dict())
