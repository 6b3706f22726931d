from io import StringIO

from typer.testing import CliRunner

from tests.command_line import app
from tocsin.outputs.formats import write_incidents


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def written(incidents, form):
    write_incidents(incidents, form, text := StringIO())
    return text.getvalue()


def of_kind(incidents, kind):
    return next(incident for incident in incidents if incident.kind == kind)
