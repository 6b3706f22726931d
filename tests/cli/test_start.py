import subprocess
import sys

INTERRUPTED_IMPORT = """
import runpy, signal, sys

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(
    lambda event, about: event == "import" and about[0] == "typer"
    and signal.raise_signal(signal.SIGINT)
)
runpy.run_module("tocsin", run_name="__main__")
"""


def test_ctrl_c_during_the_first_imports_ends_quietly():
    command = [sys.executable, "-c", INTERRUPTED_IMPORT, "--version"]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stdout, ended.stderr) == (130, "", "")
