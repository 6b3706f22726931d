"""The whole command line, for tests that run it in their own process."""

from tocsin.cli.main import command_line

app = command_line()
