"""`tocsin lab drift`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.models import Benign, Label
from tocsin.cli.options import Format, Inputs, OutputFormat, Threads
from tocsin.cli.studies import Report, Work, claimed_page, journal_in, show
from tocsin.cli.terminal import reading_inputs

app = typer.Typer()


class Order(StrEnum):
    TIME = "time"
    SUDDEN = "sudden"
    GRADUAL = "gradual"
    INCREMENTAL = "incremental"
    RECURRING = "recurring"


@app.command()
def drift(
    inputs: Inputs,
    order: Annotated[
        Order, typer.Option(help="Keep the order of time, or arrange the rows to drift.")
    ] = Order.TIME,
    budget: Annotated[float, typer.Option(metavar="SHARE", help="Rows that get a label.")] = 0.01,
    delay: Annotated[int, typer.Option(metavar="ROWS", help="How late labels arrive.")] = 10_000,
    warm_up: Annotated[
        float, typer.Option(metavar="SHARE", help="First rows, learned from and not scored.")
    ] = 0.25,
    learner: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Repeatable. By default, all.")
    ] = None,
    start: Annotated[
        Path | None,
        typer.Option("--from", metavar="MODEL", help="For Tocsin and `frozen` to start from."),
    ] = None,
    shuffles: Annotated[
        int, typer.Option(min=0, max=1000, help="Shuffled copies to count false drift alarms on.")
    ] = 10,
    seed: Annotated[int, typer.Option(min=0, help="Of the labels and the learners.")] = 0,
    label: Label = None,
    benign: Benign = None,
    layout: Format = OutputFormat.TEXT,
    report: Report = None,
    work: Work = None,
    threads: Threads = 1,
) -> None:
    """Replay a labelled table as a stream with few, late labels, and compare learners on it."""
    with (
        reading_inputs(threads) as reading,
        claimed_page(report, [*inputs, *map(str, filter(None, [start]))]) as page,
        journal_in(work) as journal,
    ):
        from tocsin.api.models import load
        from tocsin.lab.datasets import labelled_examples
        from tocsin.lab.streams import study
        from tocsin.lab.streams.replay import LabellingTerms
        from tocsin.lab.streams.stream import LabelledStream
        from tocsin.outputs.provenance import Provenance
        from tocsin.outputs.study_report import write_page

        terms, rivals = (
            LabellingTerms(budget, delay, warm_up),
            study.chosen_competitors(learner or ()),
        )
        founder = load(start).classifier if start else None
        table, labelling = labelled_examples(inputs, reading, label, benign or (), as_table=True)
        stream = LabelledStream.in_time_order(table, labelling)
        stream = stream if order is Order.TIME else stream.arranged(order, seed)
        result = study.Study(stream, terms, seed, journal, founder).run(rivals, shuffles)
        made = Provenance.of([*inputs, *filter(None, [start])], [seed], reading.tally)
        show(layout, result, study.tables(result), made)
        if page:
            shown, chart = study.tables(result), study.decay(result)
            write_page(page, "Learning under drift", [*shown, chart, made.table()])
