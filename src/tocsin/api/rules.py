"""`tocsin.make_rules`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from os import PathLike
from typing import Any

import polars as pl

from tocsin.api.flows import flow_frames
from tocsin.errors import TocsinError
from tocsin.outputs.rules import RuleSet, rule_set
from tocsin.records.incident import Incident
from tocsin.sources.format import Reading
from tocsin.sources.traffic_filter import TrafficFilter
from tocsin.state.directory import State
from tocsin.state.incidents import Filter

_CONFIRMED = Filter(verdict="true", statuses=(), allowed=None)
_UNDECIDED = Filter(verdict="none", severities=("medium", "high", "critical"))
_MAX_UNDECIDED = 1_000


def make_rules(
    incidents: Sequence[Incident] | None = None,
    *,
    state: str | PathLike[str] | None = None,
    benign: Any = None,
    **options: Any,
) -> RuleSet:
    """Turn incidents into Suricata rules, each tested for false alerts on benign traffic.

    Args:
        incidents: By default, those of `state` that are marked true.
        state: A state directory, whose stored flows also test the rules.
        benign: More benign traffic to test them on.
        **options: Those of `read_flows`. `since`, `until` and `host` select the incidents.

    Returns:
        The rules. `str` of them is a rule file.
    """
    return rules_for(incidents, state, benign, Reading.of(options))


def rules_for(
    incidents: Sequence[Incident] | None,
    folder: str | PathLike[str] | None,
    benign: Any,
    reading: Reading,
) -> RuleSet:
    asked, whole = TrafficFilter.of(reading), replace(reading, since=None, until=None, host=())
    flows: Iterable[pl.DataFrame] = () if benign is None else flow_frames(benign, whole)
    if folder is None:
        if incidents is None:
            raise TocsinError("Say where the incidents are, with --state or --incidents.")
        return rule_set(list(filter(asked.concerns, incidents)), flows, incidents)
    with State(folder) as state:
        confirmed = list(state.incidents.each(_CONFIRMED))
        if incidents is None and not confirmed:
            raise TocsinError(
                f"No incident in {folder} is confirmed. "
                "Mark some true with `tocsin feedback`, or name their ids."
            )
        # A likely attack that nobody has looked at yet is no evidence against a rule.
        attacks = [*confirmed, *state.incidents.each(_UNDECIDED, limit=_MAX_UNDECIDED)]
        chosen = list(filter(asked.concerns, confirmed if incidents is None else incidents))
        return rule_set(chosen, chain(state.flows.frames(), flows), [*attacks, *(incidents or ())])
