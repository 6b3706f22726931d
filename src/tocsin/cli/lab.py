"""`tocsin lab`: studies of methods and data."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli import lab_compare, lab_drift, lab_robustness
from tocsin.cli.models import AsTable, Benign, Label, ModelFile
from tocsin.cli.options import Format, Inputs, OutputFormat, Threads
from tocsin.cli.studies import Report, Work, claimed_page, journal_in, show
from tocsin.cli.terminal import reading_inputs
from tocsin.files import refuse_to_replace
from tocsin.outputs.study_report import as_text, write_page

app = typer.Typer()
lab = typer.Typer(help="Profile data, compare methods and reproduce papers.", no_args_is_help=True)
app.add_typer(lab, name="lab")
lab.add_typer(lab_compare.app)
lab.add_typer(lab_drift.app)
lab.add_typer(lab_robustness.app)


@lab.command()
def methods(
    name: Annotated[str | None, typer.Argument(help="List this method's hyperparameters.")] = None,
) -> None:
    """List what `train --method` and `lab compare` can use."""
    from tocsin.lab.catalogue import hyperparameters_table, methods_table

    print(as_text([hyperparameters_table(name) if name else methods_table()]))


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
        from tocsin.lab.profile import DatasetProfile
        from tocsin.outputs.provenance import Provenance

        table, labelling = examples(inputs, reading, label, benign or (), as_table)
        study = DatasetProfile(table, labelling)
        made = Provenance.of(inputs, [0], reading.tally).table()
        print(as_text([*study.tables(), made]))
        if page:
            write_page(page, f"Profile of {table.height:,} rows", [*study.report(), made])


@lab.command()
def reproduce(
    data: Annotated[Path, typer.Argument(metavar="DATA_DIR", help="Holds the public data sets.")],
    seed: Annotated[int, typer.Option(min=0, help="Of the splits and the methods.")] = 0,
    layout: Format = OutputFormat.TEXT,
    report: Report = None,
    work: Work = None,
    threads: Threads = None,
) -> None:
    """Set published figures against ours. An interrupted run resumes."""
    with reading_inputs(threads) as reading, journal_in(work) as journal:
        from tocsin.lab.datasets import find
        from tocsin.lab.reproduce import Reproduction, tables
        from tocsin.outputs.provenance import Provenance

        paths = find(data)
        with claimed_page(report, [str(path) for path in paths.values()]) as page:
            result = Reproduction(paths, journal, reading, seed).run()
            made = Provenance.of(list(paths.values()), [seed], reading.tally)
            show(layout, result, tables(result), made)
            if page:
                write_page(page, "Published figures against ours", [*tables(result), made.table()])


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
