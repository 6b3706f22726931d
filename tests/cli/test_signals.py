import re

import pytest
from typer.testing import CliRunner

from tests.command_line import app
from tocsin.detectors.catalogue import options, scorecards
from tocsin.errors import TocsinError


def signals(*arguments):
    return CliRunner().invoke(app, ["signals", *arguments], catch_exceptions=False).stdout


def test_every_weight_and_option_is_listed():
    weights = {name for card in scorecards().values() for name in card.priors}
    assert weights | options().keys() <= set(signals().split())


def test_one_scorecard_is_shown_with_the_settings_values(tmp_path):
    settings = tmp_path / "tocsin.toml"
    settings.write_text("[options]\nscan.min_hosts = 1234\n[weights]\nscan.many_hosts = 0.5\n")
    shown = signals("scan", "--config", str(settings))
    assert re.search(r"scan\.min_hosts +1,234 ", shown)
    assert re.search(r"scan\.many_hosts +\+0\.5 +missed N of", shown)
    assert "flood." not in shown


def test_an_unknown_scorecard_is_answered_with_the_choices():
    with pytest.raises(TocsinError, match=r'no scorecard "scans".* scan, '):
        signals("scans")
