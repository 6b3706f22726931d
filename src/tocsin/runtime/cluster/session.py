"""Starts or reuses a Spark session, and turns Spark's failures into one-line errors."""

import os
import re
import shutil
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tocsin.errors import TocsinError, require_extra

if TYPE_CHECKING:
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

_MASTER = re.compile(
    r"local(\[(\*|[1-9]\d*)(, *\d+)?\])?|local-cluster\[[1-9]\d*, *[1-9]\d*, *\d+\]|yarn|k8s://.+"
    r"|spark://(?P<addresses>[^,/]+:\d{1,5}(,[^,/]+:\d{1,5})*)"
)
_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10
_NEEDS_JAVA = "Spark needs Java 17 or later."
_PYTHON_ERROR = re.compile(r"^[\w.]*?(\w+Error): (.*)", re.MULTILINE)


class InputRefused(TocsinError):
    """An executor could not read its part of the input."""


@contextmanager
def spark_context(spark: "SparkSession | str") -> Iterator["SparkContext"]:
    """A session that is already running is used as it is, and left running."""
    require_extra("pyspark", "spark", "Detection on Spark")
    if not isinstance(spark, str):
        if not hasattr(spark, "sparkContext"):
            raise TocsinError("Tocsin needs a classic Spark session, which Spark Connect is not.")
        with _for_detection(spark.sparkContext):
            yield spark.sparkContext
        return
    _check_master(spark)
    from pyspark.sql import SparkSession

    running = SparkSession.getActiveSession()
    if running and running.sparkContext.master != spark:
        raise TocsinError(
            f"Spark is already running here on {running.sparkContext.master}, not on {spark}."
        )
    session = running or start_session(spark)
    try:
        with _for_detection(session.sparkContext):
            yield session.sparkContext
    finally:
        if not running:
            session.stop()


@contextmanager
def _for_detection(context: "SparkContext") -> Iterator[None]:
    """Spark runs a task on each core, so a task must not start a thread for each core as well."""
    as_given = context.environment
    context.environment = {"POLARS_MAX_THREADS": "1"} | as_given
    try:
        with spark_errors():
            yield
    finally:
        context.environment = as_given


def start_session(master: str) -> "SparkSession":
    """Whatever is not set here comes from spark-defaults.conf and PYSPARK_SUBMIT_ARGS."""
    _check_java()
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master(master).appName("tocsin")
    builder.config("spark.log.level", "FATAL")
    builder.config("spark.ui.showConsoleProgress", sys.stderr.isatty())
    if master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_LOCAL_IP", _LOOPBACK)
        builder.config("spark.ui.enabled", False)
    try:
        with spark_errors():
            return builder.getOrCreate()
    except PySparkRuntimeError as error:
        raise TocsinError(
            f"Spark did not start on {master}, for the reason that it gave above. {_NEEDS_JAVA}"
        ) from error


@contextmanager
def spark_errors() -> Iterator[None]:
    from py4j.protocol import Py4JJavaError
    from pyspark.errors.exceptions.captured import CapturedException

    try:
        yield
    except Py4JJavaError as error:
        raise _failure(error.java_exception.toString()) from error
    except CapturedException as error:
        raise _failure(str(error)) from error


def _failure(report: str) -> TocsinError:
    """Spark's report holds the traceback from the executor, if the fault was in Python."""
    kind, message = (_PYTHON_ERROR.findall(report) or [("", "")])[-1]
    if kind == "TocsinError":
        return InputRefused(message)
    if kind == "ModuleNotFoundError":
        return TocsinError(
            f"On Spark's executors: {message}. Install the same Tocsin on them, and name its "
            "Python in PYSPARK_PYTHON."
        )
    cause = f"{kind}: {message}" if kind else report.strip().partition("\n")[0]
    return TocsinError(f"Spark failed: {cause}")


def _check_master(master: str) -> None:
    """Fail at once on a bad master. Spark would print a stack trace, or retry for a minute."""
    if not (match := _MASTER.fullmatch(master)):
        raise TocsinError(
            f'"{master}" is not a Spark master. Write spark://HOST:PORT, yarn, k8s://URL, '
            "or local[CORES] for this machine."
        )
    if match["addresses"] and not any(map(_is_listening, match["addresses"].split(","))):
        raise TocsinError(f"No Spark master answers at {master}. Check its host and port.")


def _is_listening(address: str) -> bool:
    host, _, port = address.rpartition(":")
    with suppress(OSError, OverflowError, UnicodeError):
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        return True
    return False


def _check_java() -> None:
    if home := os.environ.get("JAVA_HOME"):
        if not shutil.which("java", path=Path(home, "bin")):
            raise TocsinError(f"{_NEEDS_JAVA} JAVA_HOME is {home}, which has no bin/java.")
    elif not shutil.which("java"):
        raise TocsinError(f"{_NEEDS_JAVA} Install it, or set JAVA_HOME.")
