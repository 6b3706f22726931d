"""`tocsin lab`: studies of methods and data."""

import json
from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli import lab_drift, lab_robustness
from tocsin.cli.models import AsTable, Benign, Keep, Label, MaxFpr, ModelFile
from tocsin.cli.options import Format, Inputs, Layout, Threads
from tocsin.cli.studies import Report, Work, claimed_page, journal_in
from tocsin.cli.terminal import reading_inputs
from tocsin.files import refuse_to_replace
from tocsin.outputs.sheets import as_text, write_page

USUAL_METHODS = ("hybrid", "boosted-trees", "random-forest", "logistic", "svm", "partial-knn")

app = typer.Typer()
lab = typer.Typer(help="Profile data, compare methods and reproduce papers.", no_args_is_help=True)
app.add_typer(lab, name="lab")
lab.add_typer(lab_drift.app)
lab.add_typer(lab_robustness.app)


@lab.command()
def methods() -> None:
    """List what `train --method` and `lab compare` can use."""
    from tocsin.lab.catalogue import methods_table

    print(as_text([methods_table()]))


@lab.command()
def profile(
    inputs: Inputs,
    label: Label = None,
    benign: Benign = None,
    as_table: AsTable = False,
    report: Report = None,
    threads: Threads = None,
) -> None:
    """Show a table's class balance, duplicates, leaks, correlations and principal components."""
    with reading_inputs(threads) as reading, claimed_page(report, inputs) as page:
        from tocsin.lab.datasets import examples
        from tocsin.lab.profile import Profile

        table, labelling = examples(inputs, reading, label, benign or (), as_table)
        study = Profile(table, labelling)
        print(as_text(study.tables()))
        if page:
            write_page(page, f"Profile of {table.height:,} rows", study.report())


@lab.command()
def compare(
    inputs: Inputs,
    method: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Repeatable, or `all`. By default, six usual ones."),
    ] = None,
    test: Annotated[
        list[str] | None,
        typer.Option(metavar="INPUT", help="Rows to test on. By default, a random fifth."),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each method.")] = 3,
    label: Label = None,
    benign: Benign = None,
    as_table: AsTable = False,
    keep: Keep = None,
    max_fpr: MaxFpr = 0.01,
    layout: Format = Layout.TEXT,
    report: Report = None,
    work: Work = None,
    threads: Threads = None,
) -> None:
    """Train and test methods on a labelled table or traffic. An interrupted run resumes."""
    with (
        reading_inputs(threads) as reading,
        claimed_page(report, [*inputs, *(test or ())]) as page,
        journal_in(work) as journal,
    ):
        from tocsin.lab.compare import Comparison, as_json, chosen_methods
        from tocsin.lab.datasets import examples, labelled_examples
        from tocsin.learning.training import Training

        names = chosen_methods(method or USUAL_METHODS)
        training = Training(max_fpr=max_fpr, threads=reading.threads)
        as_table = as_table or bool(keep)
        table, labelling = labelled_examples(inputs, reading, label, benign or (), as_table)
        later = examples(test, reading, label, (), as_table)[0] if test else None
        study = Comparison(table, later, labelling, tuple(keep or ()), training, journal)
        results = study.run(names, seeds)
        as_data = layout is Layout.JSON
        print(json.dumps(as_json(results)) if as_data else as_text(study.tables(results)))
        if page:
            write_page(page, "Comparison of methods", study.report(results))


@lab.command()
def reproduce(
    data: Annotated[Path, typer.Argument(metavar="DATA_DIR", help="Holds the public data sets.")],
    seed: Annotated[int, typer.Option(min=0, help="Of the splits and the methods.")] = 0,
    layout: Format = Layout.TEXT,
    report: Report = None,
    work: Work = None,
    threads: Threads = None,
) -> None:
    """Set published figures against ours. An interrupted run resumes."""
    with reading_inputs(threads) as reading, journal_in(work) as journal:
        from tocsin.lab.datasets import find
        from tocsin.lab.reproduce import Reproduction, tables

        paths = find(data)
        with claimed_page(report, [str(path) for path in paths.values()]) as page:
            result = Reproduction(paths, journal, reading, seed).run()
            print(json.dumps(result) if layout is Layout.JSON else as_text(tables(result)))
            if page:
                write_page(page, "Published figures against ours", tables(result))


@lab.command()
def tree(
    model: ModelFile,
    drawing: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An .svg, .png or .pdf file to draw it in.")
    ] = None,
) -> None:
    """Print a model that is one tree, such as small-tree, as rules."""
    from tocsin.api.models import load
    from tocsin.outputs.decision_tree import draw, nodes_of, rule_lines

    nodes = nodes_of(load(model).classifier)
    if drawing:
        refuse_to_replace(drawing, [model])
        draw(nodes, drawing)
    print("\n".join(rule_lines(nodes)))
