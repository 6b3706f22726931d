"""`tocsin.detect`."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tocsin.errors import TocsinError
from tocsin.files import File, whole_file
from tocsin.records.address import listed_networks
from tocsin.records.detection import Detection
from tocsin.records.events.known import BUILT_IN
from tocsin.records.wording import listed
from tocsin.runtime.pipeline import Pipeline
from tocsin.runtime.tiers import assemble
from tocsin.sources.attached_events import attached_events
from tocsin.sources.format import Reading
from tocsin.sources.inputs import STANDARD_INPUT, each_input
from tocsin.sources.reading import read_batches
from tocsin.sources.recognition import open_inputs
from tocsin.sources.traffic_filter import TrafficFilter
from tocsin.triage.settings import Settings

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from tocsin.learning.model import Model

_NOUNS = [type.noun for type in BUILT_IN]


def detect(
    *inputs: Any,
    model: "Model | File | None" = None,
    home: str | Iterable[str] = (),
    budget: float = 5,
    config: File | None = None,
    intel: File | Iterable[File] = (),
    state: File | None = None,
    spark: "SparkSession | str | None" = None,
    **options: Any,
) -> Detection:
    """Find incidents in traffic.

    Args:
        *inputs: Files, folders, globs or tables, in any mix of formats.
        model: A model or its path. By default the active model of `state`, if it has one.
        home: The networks being defended, as CIDR prefixes. By default they are inferred.
        budget: The false incidents a day that the learned tiers may raise.
        config: A settings file.
        intel: Files or folders of threat indicators.
        state: A state directory in which to store the incidents and the traffic.
        spark: A Spark session or master URL to run on.
        **options: Those of `read_flows`.

    Returns:
        A sequence of incidents, worst first, which also says what could not be judged.
    """
    pipeline = plan(model, home, budget, config, state, intel)
    detection = detect_with(pipeline, inputs, Reading.of(options), state, spark)
    _warn_of_missing_events(inputs, detection)
    return detection


def _warn_of_missing_events(inputs: Any, detection: Detection) -> None:
    """A table that was made from the frame of `read_flows` no longer carries the events."""
    is_bare = [
        not (isinstance(it, str | PathLike) or attached_events(it)) for it in each_input(inputs)
    ]
    if all(is_bare) and not any(map(detection.tally.read.get, _NOUNS)):
        logging.getLogger(__name__).warning(
            "A table of flows has no events, so what only they show, such as DNS tunnels, was not "
            "judged. Give `detect` the frames of `read_events` too, or the input itself."
        )


def detect_with(
    pipeline: Pipeline,
    inputs: Any,
    reading: Reading,
    state: File | None = None,
    spark: "SparkSession | str | None" = None,
) -> Detection:
    pipeline = replace(pipeline, threads=reading.threads, keys_contacts=state is not None)
    if spark is None:
        detection = _read_and_run(pipeline, inputs, reading, state, _input_names(inputs))
    else:
        detection = _run_on_spark(pipeline, inputs, reading, state, spark)
    incidents = TrafficFilter.of(reading).incidents(detection)
    return replace(detection, incidents=incidents, tally=reading.tally)


def _read_and_run(
    pipeline: Pipeline, inputs: Any, reading: Reading, state: File | None, name: str
) -> Detection:
    # A host is judged against the others, so `host` narrows the incidents and not the traffic.
    of_all_hosts = read_batches(inputs, replace(reading, host=()))
    batches = TrafficFilter.of(reading).insisting(of_all_hosts)
    if state is None:
        return pipeline.run(batches)
    from tocsin.runtime.recording import detect_into

    return detect_into(state, pipeline, batches, reading.tally, name)


def _input_names(inputs: Any) -> str:
    def name(it: Any) -> str:
        if not isinstance(it, str | PathLike):
            return "a table"
        return "standard input" if it == STANDARD_INPUT else str(Path(it).absolute())

    return listed(list(map(name, each_input(inputs))))


def _run_on_spark(
    pipeline: Pipeline,
    inputs: Any,
    reading: Reading,
    state: File | None,
    spark: "SparkSession | str",
) -> Detection:
    from tocsin.runtime.cluster.session import spark_context

    opened = open_inputs(inputs, reading)  # First, since Spark is slow to start.
    with spark_context(spark) as context:
        from tocsin.runtime.cluster.driver import SparkPipeline

        pipeline = SparkPipeline(**vars(pipeline), context=context)
        # Flows that are to be stored must pass through this machine.
        detection = None if state else pipeline.run_on_files(opened, reading)
        if detection is None:
            return _read_and_run(pipeline, opened, reading, state, _input_names(inputs))
        return detection


def write_report(detection: Detection, path: File, subject: str = "some traffic") -> None:
    """Write a detection as one self-contained HTML page. `subject` names the input."""
    with whole_file(Path(path)) as draft:
        draft.write_text(report_page(detection, subject), encoding="utf-8")


def report_page(detection: Detection, subject: str) -> str:
    from tocsin.outputs.web.report import report

    return report(detection, subject)


def plan(
    model: "Model | File | None" = None,
    home: str | Iterable[str] = (),
    budget: float = 5,
    config: File | None = None,
    state: File | None = None,
    intel: File | Iterable[File] = (),
) -> Pipeline:
    """Check the options of detection, and put together the pipeline that they ask for."""
    if not 0 < budget < float("inf"):
        raise TocsinError(f"The budget must be more than 0 false incidents a day, not {budget}.")
    settings = Settings()
    if config:
        from tocsin.triage.settings_file import read_settings

        settings = read_settings(Path(config))
    if networks := listed_networks(home or ()):
        settings = replace(settings, home=networks)
    if intel:
        from tocsin.intel.loading import read_intel

        settings = replace(settings, intel=settings.intel | read_intel(intel))
    if isinstance(model, str | PathLike):
        from tocsin.api.models import load

        model = load(model)
    elif model is None and state is not None:
        from tocsin.runtime.recording import active_model

        model = active_model(state)
    return assemble(settings, model, budget)
