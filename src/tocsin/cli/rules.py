"""`tocsin rules`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli import options
from tocsin.cli.option_groups import grouped
from tocsin.cli.terminal import say, text_output

if TYPE_CHECKING:
    from tocsin.outputs.rules import RuleSet
    from tocsin.records.incident import Incident

app = typer.Typer()

Ids = Annotated[
    list[str] | None,
    typer.Argument(metavar="ID", help="The default is those confirmed, or all of a file."),
]
Benign = Annotated[
    list[str] | None,
    typer.Option(metavar="INPUT", help="More traffic on which rules should not fire. Repeatable."),
]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="Write the rules here.")]


@app.command()
@grouped()
def rules(
    given: options.InputOptions,
    ids: Ids = None,
    state: options.StoredIncidents = None,
    incidents: options.IncidentFile = None,
    benign: Benign = None,
    output: Output = None,
) -> None:
    """Turn confirmed incidents into Suricata rules, checked against benign flows."""
    with given.reading() as reading:
        from tocsin.api.rules import rules_for
        from tocsin.sources.inputs import input_files

        read = [*input_files(benign or ()), *filter(None, [incidents])]
        with text_output(output, read) as file:
            made = rules_for(_chosen(ids or [], state, incidents), state, benign, reading)
            file.write(str(made))
    say(_account(made))


def _chosen(ids: list[str], state: Path | None, file: Path | None) -> "list[Incident] | None":
    from tocsin.api.incidents import in_state, read_incidents
    from tocsin.records.incident import with_id

    if file:
        listed = read_incidents(file)
        return [with_id(listed, id, f"in {file}") for id in ids] or listed
    return [in_state(state, id) for id in ids] if state and ids else None


def _account(made: "RuleSet") -> str:
    from tocsin.records.wording import counted

    noisy = sum(bool(rule.false_alerts) for rule in made.rules)
    sentences = [f"Wrote {counted(len(made.rules), 'rule')}."]
    if made.benign_flows:
        fate = f"{noisy:,} (commented out)" if noisy else "none"
        sentences.append(
            f"On {counted(made.benign_flows, 'benign flow')}, {fate} would have fired."
        )
    elif made.rules:
        sentences.append("They are unchecked: give benign traffic with --benign or --state.")
    if made.without_rule:
        sentences.append(f"{counted(len(made.without_rule), 'incident')} of ARP gave no rule.")
    return " ".join(sentences)
