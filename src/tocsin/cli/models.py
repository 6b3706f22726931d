"""`tocsin train`, `score` and `evaluate`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.option_groups import grouped
from tocsin.cli.options import Format, Home, InputOptions, Inputs, OutputFormat, option
from tocsin.cli.terminal import say
from tocsin.files import refuse_to_replace, whole_file

app = typer.Typer()

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `tocsin train`.")]
Label = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The label column, if it is not found.")
]
Benign = Annotated[
    list[str] | None, typer.Option(metavar="LABEL", help="A label that means benign. Repeatable.")
]
AsTable = Annotated[
    bool, typer.Option("--as-table", help="Learn from a log's own columns, not as traffic.")
]
Keep = Annotated[
    list[str] | None, option("COLUMN", "Use a column that looks like a leak. Repeatable.")
]
MaxFpr = Annotated[float, option("RATE", "Share of benign rows that may be flagged.")]
TableFile = Annotated[
    Path | None, option("FILE", "A .csv, .jsonl or .parquet file to write.", "--output", "-o")
]


@dataclass(frozen=True)
class TrainingOptions:
    """Its fields are arguments of `api.models.train`."""

    method: Annotated[
        str | None,
        option(
            "NAME",
            'By default hybrid, or baseline without labels. "svm(cost=10)" sets a hyperparameter. '
            "See `tocsin lab methods`.",
        ),
    ] = None
    max_fpr: MaxFpr = 0.01
    label: Label = None
    benign: Benign = None
    keep: Keep = None
    start: Annotated[
        Path | None, option("MODEL", "Adapt this model, such as another site's.", "--from")
    ] = None
    seed: Annotated[int, option("N", "The same seed gives the same scores.")] = 0
    harden: Annotated[
        list[str] | None, option("A,B", "adversarial, monotone, soft-labels, clean-labels, all.")
    ] = None
    sequences: Annotated[
        bool, option("", "Add an LSTM over each host's flows, for doubtful ones.", "--sequences")
    ] = False
    as_table: AsTable = False
    for_traffic: Annotated[
        bool, option("", "Use only those of KDD's columns that flows can give.", "--for-traffic")
    ] = False
    home: Home = None


@app.command()
@grouped()
def train(
    inputs: Inputs,
    output: Annotated[Path, option("MODEL", "The model file to write.", "--output", "-o")],
    training: TrainingOptions,
    given: InputOptions,
) -> None:
    """Learn from labelled traffic or tables, or learn what is usual from those without labels."""
    with whole_file(output, private=True) as draft, given.reading() as reading:
        from tocsin.api import models
        from tocsin.outputs.evaluation import training_lines
        from tocsin.sources.inputs import input_files

        refuse_to_replace(output, [*input_files(inputs), *filter(None, [training.start])])
        chosen = {name: value for name, value in vars(training).items() if value is not None}
        model = models.train(inputs, reading=reading, **chosen)
        model.save(draft)
    for line in training_lines(model):
        say(line)


@app.command()
@grouped()
def score(
    model: ModelFile,
    inputs: Inputs,
    given: InputOptions,
    output: TableFile = None,
    home: Home = None,
) -> None:
    """Give each flow or row a verdict, a score, a p-value and a category."""
    with given.reading() as reading:
        from tocsin.api import models
        from tocsin.features.user_data import Data
        from tocsin.outputs.tables import table_writer
        from tocsin.sources.inputs import input_files

        if output:
            refuse_to_replace(output, [model, *input_files(inputs)])
        flagged = rows = 0
        with table_writer(output) as write:
            for part in models.load(model).score_in_parts(Data.open(inputs, reading), home or ()):
                write(part)
                flagged += part.filter(verdict="attack").height
                rows += part.height
    say(f"Flagged {flagged:,} of {rows:,} rows.")


@app.command()
@grouped()
def evaluate(
    model: ModelFile,
    inputs: Inputs,
    given: InputOptions,
    label: Label = None,
    benign: Benign = None,
    layout: Format = OutputFormat.TEXT,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="A web page to write, with curves.")
    ] = None,
    home: Home = None,
) -> None:
    """Compare a model's verdicts with labels."""
    with given.reading() as reading:
        from tocsin.api import models
        from tocsin.outputs.evaluation import evaluation_lines
        from tocsin.outputs.provenance import Provenance

        result = models.evaluate(
            model,
            inputs,
            label=label,
            benign=benign or (),
            home=home or (),
            report=report,
            reading=reading,
        )
    if layout is OutputFormat.JSON:
        made = Provenance.of([model, *inputs], models.load(model).seeds, reading.tally)
        print(json.dumps(result | {"provenance": made.to_dict()}))
    else:
        print("\n".join(evaluation_lines(result)))
