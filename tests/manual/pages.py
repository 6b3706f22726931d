"""Finds the commands and the Python on a page of the manual."""

import re
from dataclasses import dataclass
from pathlib import Path

import typer
from markdown_it import MarkdownIt

from tests.command_line import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_SHELL = re.compile(r"^(\$ |sudo |\S+ .*\| )?(\w+=\S+ )*(tocsin|python3?|pip) ", re.MULTILINE)
_PYTHON = re.compile(r"^(import|from) \w|\btocsin\.\w+\(", re.MULTILINE)
_PLACEHOLDER = re.compile(r"(?<!\S)\[?[A-Z][A-Z_]*(?![\w+-])|\.\.\.")


@dataclass(frozen=True)
class Block:
    language: str  # "sh", "python" or any other.
    text: str

    def commands(self):
        """Its lines, joined where they go on. After a `$ ` prompt, the other lines are output."""
        lines = re.sub(r"\\\n\s*", "", self.text).splitlines()
        prompted = [line[2:] for line in lines if line.startswith("$ ")]
        commands = (re.sub(r"(^|\s)# .*", "", line).strip() for line in prompted or lines)
        return list(filter(None, commands))


def blocks(page):
    """The blocks of code in order, and among them the whole commands in the running text."""
    for token in _tokens(page):
        if token.type == "code_inline":
            if _is_whole_command(token.content):
                yield Block("sh", token.content)
        elif token.info in ("bash", "console", "shell") or (
            token.info != "python" and _SHELL.search(token.content)
        ):
            yield Block("sh", token.content)
        else:
            guess = "python" if _PYTHON.search(token.content) else "text"
            yield Block(token.info or guess, token.content)


def mentions(page):
    """The commands in the running text, most of which are only a name or a synopsis."""
    spans = (token.content for token in _tokens(page) if token.type == "code_inline")
    return [span for span in spans if re.match(r"(tocsin|python3?) ", span)]


def anchors(page):
    """Those that GitHub gives its headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def command_of(words):
    """The command that the words after `tocsin` name, and the words that are left."""
    command = typer.main.get_command(app)
    while words and hasattr(command, "commands") and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def _tokens(page):
    for token in MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8")):
        for part in token.children or [token]:
            if part.type in ("fence", "code_block", "code_inline"):
                yield part


def _is_whole_command(span):
    """Unlike `tocsin serve`, `tocsin detect --spark` and `tocsin explain HOST INPUT`."""
    if not span.startswith("tocsin ") or _PLACEHOLDER.search(span):
        return False
    command, words = command_of(span.split()[1:])
    if hasattr(command, "commands") or "--help" in words:
        return bool(words)
    try:
        command.make_context("tocsin", words)
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer does not export its usage errors.
            raise
        return False
    return span != "tocsin demo"
