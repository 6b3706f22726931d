"""`tocsin lab robustness`."""

import json
from math import isfinite
from typing import Annotated

import typer

from tocsin.cli.models import Benign, Label
from tocsin.cli.options import Format, Inputs, OutputFormat, Threads
from tocsin.cli.studies import Report, claimed_page
from tocsin.cli.terminal import reading_inputs
from tocsin.errors import TocsinError
from tocsin.outputs.study_report import as_text, write_page

app = typer.Typer()


@app.command()
def robustness(
    inputs: Inputs,
    test: Annotated[
        list[str] | None,
        typer.Option(metavar="INPUT", help="Test on these rows, not on a random fifth."),
    ] = None,
    method: Annotated[str, typer.Option(metavar="NAME", help="What to train.")] = "hybrid",
    harden: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Defences of one model. Repeatable. Default: each, all."),
    ] = None,
    padding: Annotated[int, typer.Option(min=0, max=10**9, help="Most bytes added.")] = 1024,
    packets: Annotated[int, typer.Option(min=0, max=10**6, help="Most packets added.")] = 20,
    delay: Annotated[float, typer.Option(min=0, max=10**6, help="Most seconds added.")] = 30,
    tries: Annotated[int, typer.Option(min=1, max=1000, help="Black-box tries a row.")] = 50,
    poison: Annotated[
        float, typer.Option(min=0, max=0.5, help="Share of training rows poisoned. 0 skips it.")
    ] = 0.01,
    seed: Annotated[int, typer.Option(help="Of the split, the models and the searches.")] = 0,
    label: Label = None,
    benign: Benign = None,
    layout: Format = OutputFormat.TEXT,
    report: Report = None,
    threads: Threads = None,
) -> None:
    """Measure how padding, packets, delay and wrong labels fool a model, with each defence."""
    if not isfinite(delay + poison):
        raise TocsinError("--delay and --poison take numbers.")
    with reading_inputs(threads) as reading, claimed_page(report, [*inputs, *(test or ())]) as page:
        from tocsin.lab.datasets import labelled_examples, split
        from tocsin.lab.robustness.report import tables
        from tocsin.lab.robustness.study import Robustness, Threat, chosen_defences
        from tocsin.learning.hardening.perturbation import Bounds
        from tocsin.learning.training import Training
        from tocsin.outputs.provenance import Provenance
        from tocsin.sources.plain.tables import read_table

        training = Training(method, seed=seed, threads=reading.threads)
        defences = chosen_defences(method, harden or ())
        threat = Threat(Bounds(padding, packets, delay), tries, poison)
        table, labelling = labelled_examples(inputs, reading, label, benign or (), as_table=True)
        parts = (table, read_table(test, reading)) if test else split(table, seed)
        results = Robustness(parts, labelling, training, threat, reading.tally).run(defences)
        made = Provenance.of([*inputs, *(test or ())], [seed], reading.tally)
        shown = [*tables(results, threat), made.table()]
        # The keys are the defences, so each carries the provenance.
        data = {name: it | {"provenance": made.to_dict()} for name, it in results.items()}
        print(json.dumps(data) if layout is OutputFormat.JSON else as_text(shown))
        if page:
            write_page(page, f"Robustness of {method}", shown)
