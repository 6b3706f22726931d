"""`tocsin private`: scoring rows that the scorer cannot read."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.models import ModelFile, TableFile
from tocsin.cli.options import Inputs, Threads
from tocsin.cli.terminal import reading_inputs, say
from tocsin.files import refuse_to_replace

app = typer.Typer()
commands = typer.Typer(help="Score rows that stay encrypted.", no_args_is_help=True)
app.add_typer(commands, name="private")

Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
FormFile = Annotated[Path, typer.Argument(metavar="FORM", help="From `tocsin private form`.")]
Key = Annotated[Path, typer.Option(metavar="FILE", help="From `tocsin private key`.")]


@commands.command()
def form(model: ModelFile, output: Output) -> None:
    """Server: write what clients need to use a model, which is all but its weights."""
    from tocsin import private
    from tocsin.api.models import load

    refuse_to_replace(output, [model])
    private.write_form(load(model), output)


@commands.command()
def key(output: Output) -> None:
    """Client: make a secret key. It serves for any model."""
    from tocsin import private

    private.make_key(output)
    say(f"Keep {output} to yourself: it opens every request and reply made with it.")


@commands.command()
def encrypt(
    form: FormFile, inputs: Inputs, key: Key, output: Output, threads: Threads = None
) -> None:
    """Client: encrypt the rows of a table as a request."""
    with reading_inputs(threads) as reading:
        from tocsin import private
        from tocsin.sources.inputs import input_files

        refuse_to_replace(output, input_files(inputs))
        private.encrypt(form, inputs, key, output, reading)


@commands.command()
def score(
    model: ModelFile,
    request: Annotated[Path, typer.Argument(help="From `tocsin private encrypt`.")],
    output: Output,
) -> None:
    """Server: answer a request, without any secret key."""
    from tocsin import private
    from tocsin.api.models import load

    refuse_to_replace(output, [model])
    say(f"Scored {private.score(load(model), request, output):,} encrypted rows.")


@commands.command()
def decrypt(
    form: FormFile,
    reply: Annotated[Path, typer.Argument(help="From `tocsin private score`.")],
    key: Key,
    output: TableFile = None,
) -> None:
    """Client: turn a reply into a verdict, a score, a p-value and a category for each row."""
    from tocsin import private
    from tocsin.outputs.tables import table_writer

    if output:
        refuse_to_replace(output, [form, reply, key])
    with table_writer(output) as write:
        write(scored := private.decrypt(form, reply, key))
    say(f"Flagged {(scored['verdict'] == 'attack').sum():,} of {scored.height:,} rows.")
