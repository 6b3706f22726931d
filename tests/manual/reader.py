"""Someone who types in what a page shows, from top to bottom, in an empty folder."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import pytest
from typer.testing import CliRunner

import tocsin
from tests.command_line import app
from tests.manual import services
from tests.manual.inputs import office
from tests.manual.pages import ROOT, command_of
from tocsin.errors import TocsinError

_ELSEWHERE = re.compile(r"""(?<=[\s"'])(~/|/(?=(data|etc|home|opt|srv|var)/))""")
_NEEDS_A_SHELL = re.compile(r"[|&;<>$`]|^(?!tocsin )")
_OUTPUT_OPTIONS = ("-o", "--output", "--out", "--report", "--drawing", "--figure", ">")
_EXTRAS = {"--spark": "pyspark", "pyspark": "pyspark", "private": "tenseal", "serve": "fastapi"}
_MISSING_EXTRA = re.compile(r'needs the "\w+" extra')


class Reader:
    def __init__(self, inputs, programs, tool):
        self._inputs, self._programs, self._tool = inputs, programs, tool
        self._variables = {"tocsin": tocsin}

    def follow(self, block):
        try:
            self._follow(block)
        except (TocsinError, AssertionError) as error:  # The second holds what a shell printed.
            if missing := _MISSING_EXTRA.search(str(error)):
                pytest.skip(f"the page {missing[0]}")
            raise

    def _follow(self, block):
        if block.language == "python":
            with services.confined(block.text, self._tool):
                self._run_python(_moved_here(block.text))
        elif block.language == "sh":
            lines = [_moved_here(line).removeprefix("sudo ") for line in block.commands()]
            with services.confined("\n".join(lines), self._tool):
                self._run_shell(lines)

    def _run_python(self, code):
        _require_extras(code)
        for name in re.findall(r"""["']([\w+*./=-]+)["']""", code):
            self._supply(name)
        if "pyspark" in code:  # An earlier test's Java lives on, in that test's folder.
            _shell(shlex.join([sys.executable, "-c", code]), os.environ)
        else:
            exec(compile(code, "the snippet", "exec"), self._variables)

    def _run_shell(self, lines):
        with ExitStack() as block:
            for line in lines:
                if re.match(r"(\w+=\S+ )*(\S*/)?(python3?|pip) ", line):
                    check_without_running(line)
                else:
                    self._run_line(line, block)

    def _run_line(self, line, block):
        _require_extras(line)
        words = shlex.split(line)
        written = _written_by(words)
        for word in words[1:]:
            if word not in written and re.fullmatch(r"[\w+*./=-]+", word):
                self._supply(word)
        environment = os.environ | {"PATH": f"{self._programs}{os.pathsep}{os.environ['PATH']}"}
        for program in re.findall(r"\b(curl|jq|openssl|tshark) ", line):
            self._tool(program)
        if assignment := re.fullmatch(r"export (\w+)=(.*)", line):
            os.environ[assignment[1]] = _shell(f"printf %s {assignment[2]}", environment)
        elif services.RUNS_ON.search(line):
            with ExitStack() as alone:
                until = block if line.endswith("&") else alone
                until.enter_context(services.running(line.removesuffix("&"), environment))
        elif _NEEDS_A_SHELL.search(line):
            _shell(line, environment | {"CAPTURE": str(self._inputs[office])})
        else:
            result = CliRunner().invoke(app, words[1:], catch_exceptions=False)
            assert result.exit_code in _good_statuses(line), f"{line}\n{result.output}"
        for name in written:
            assert Path(name).stat().st_size, f"{line} left {name} empty"

    def _supply(self, name):
        """A glob stands for one file."""
        self._inputs.supply(Path(name.replace("*", "office")))


def check_without_running(line):
    """Installs are run by .ci/check-install. Benchmarks and studies take minutes and real data."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    if "pip install" in line:
        assert set(re.findall(r"[\[,](\w+)", line)) <= extras.keys(), line
        return
    script = re.search(r"python3? (?:-m )?((?:benchmarks|tocsin\.lab)[\w./]*)", line)
    assert script, f"Only benchmarks and studies are left unrun: {line}"
    module = script[1].removesuffix(".py").replace("/", ".")
    if module.endswith(".NAME"):
        return
    spec = find_spec(module)
    assert spec, line
    source = Path(spec.origin.replace("__init__", "__main__")).read_text(encoding="utf-8")
    assert all(f'"{option}"' in source for option in _options_in(line)), line


def check_usage(line):
    command, words = command_of(line.split()[1:])
    known = {name for it in command.params for name in (*it.opts, *it.secondary_opts)}
    assert _options_in(" ".join(words).split(" | ")[0]) <= known | {"--help"}, line


def write_programs(folder):
    """`tocsin`, and stand-ins for the two programs that would need live traffic to give any."""
    scripts = {
        "tocsin": f'exec {shlex.quote(sys.executable)} -m tocsin "$@"',
        "tcpdump": 'cat "$CAPTURE"',
        "nfdump": 'cat "$2"',
    }
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    (folder / ".curlrc").write_text("fail\nnoproxy = *\n")
    return folder


def _moved_here(code):
    return _ELSEWHERE.sub("", code)


def _options_in(line):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", line))


def _written_by(words):
    options = _OUTPUT_OPTIONS + ("--state",) * bool({"detect", "watch"} & set(words))
    ours = words[words.index("tocsin") :] if "tocsin" in words else []
    return [name for option, name in pairwise(ours) if option in options and name != "-"]


def _good_statuses(line):
    return (0, 1) if "--fail-on" in line else (0,)


def _shell(line, environment):
    command = ["bash", "-o", "pipefail", "-c", line]
    done = subprocess.run(command, env=environment, capture_output=True, timeout=300)
    was_cut_short = "| head" in line and done.stdout
    assert was_cut_short or done.returncode in _good_statuses(line), f"{line}\n{done.stderr!r}"
    return done.stdout.decode(errors="replace")


def _require_extras(code):
    for word in re.findall(r"[\w-]+", code):
        if word in _EXTRAS:
            pytest.importorskip(_EXTRAS[word])
