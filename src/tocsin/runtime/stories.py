"""Turns one judgement after another into stories that open, grow and close under one id.

While the checkpoint holds all the traffic behind a story, that story is *revisable*: a judgement of
the whole horizon replaces it, or withdraws it by not finding it. Any other only ever grows.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from tocsin.features.contact_keys import joined_keys
from tocsin.records.finding import Hosts
from tocsin.records.story import Story
from tocsin.state.directory import State
from tocsin.state.stories import Status, StoredStory
from tocsin.triage.allow_list import Allowance

QUIET = timedelta(minutes=15)  # A story closes after this long without traffic.
END_OF_TIME = datetime.max.replace(tzinfo=UTC)
# While traffic flows, mere growth is told at most this often, and new figures for old traffic less.
GROWTH_SECONDS, _REWORDING_SECONDS = 20, 3600
_SAME_STORY = timedelta(days=1)


class Stories:
    """A sensor `is_live`: it has told of its incidents, so they keep their ids and a trace."""

    def __init__(self, state: State, is_live: bool = True) -> None:
        self._state, self._table, self._is_live = state, state.incidents.stories, is_live
        self.is_holding_back = False

    def update(
        self, found: Iterable[Story], now: datetime, complete_as_of: int | None, may_defer: bool
    ) -> list[str]:
        """Store the stories of one detection pass, and return their stored ids.

        After a full pass, `complete_as_of` is the change count at its start. With `may_defer`, mere
        growth can be left for a later update to store.
        """
        found, ids = list(found), []
        self.is_holding_back = False
        with self._revisable() as revisable:
            stale = self._revised_since(complete_as_of, revisable)
            seen = {story.incident.id for story in found}
            changes: list[tuple[Story, Status]] = []
            for story in found:
                id = story.incident.id
                stored = self._table.get(id) or self._earlier_part(story, seen, revisable)
                if stored is None or (stored.status == "withdrawn" and complete_as_of is not None):
                    revisable.add(id)
                elif (id := stored.incident.id) in revisable and id not in stale:
                    story = replace(story, incident=replace(story.incident, id=id))
                elif stored.status != "withdrawn":
                    story = merge_stories(stored.story, story)
                else:
                    continue
                seen.add(id)
                ids.append(id)
                status = _status(story, stored, now)
                if not (stored and self._can_wait(stored, story, status, may_defer)):
                    changes.append((story, status))
            unfound = revisable - stale - seen
            revisable -= unfound
            changes += self._withdrawals(unfound)
            self._state.incidents.put_stories(changes, self._is_live)
        return ids

    def close_quiet(self, now: datetime) -> None:
        quiet = self._table.where("status = 'open' AND \"end\" < ?", (now - QUIET).timestamp())
        if quiet:
            self._state.incidents.put_stories([(it.story, "closed") for it in quiet], self._is_live)

    def settle(self, unless: str = "0", *values: float | str) -> None:
        """End revision, but for the stories that meet a condition in SQL."""
        with self._revisable() as revisable:
            spared = self._state.database.rows(f"SELECT id FROM stories WHERE {unless}", *values)
            revisable &= {id for (id,) in spared}

    def settle_unless_judged_by(self, judge: list[object]) -> None:
        """Freeze the stories when the model or watchlist changes, so none is withdrawn."""
        with self._state.database.transaction():
            if judge != self._state.notes.get("judged by"):
                self.settle()
                self._state.notes.put("judged by", judge)

    def withdraw_allowed(self, allowances: Iterable[Allowance]) -> None:
        """The settings file's exceptions apply to stored stories too."""
        for allowance in allowances:
            covered = [entry.id for entry in self._state.exceptions.would_hide(allowance)]
            self._state.incidents.put_stories(self._withdrawals(covered), self._is_live)

    @contextmanager
    def _revisable(self) -> Iterator[set[str]]:
        with self._state.database.transaction():
            before = self._state.notes.get("revisable", [])
            yield (ids := set(before))
            if ids != set(before):
                self._state.notes.put("revisable", sorted(ids))

    def _revised_since(self, changes: int | None, ids: set[str]) -> set[str]:
        """The ids of stories that changed after the pass began. All, for a partial pass."""
        if changes is None:
            return set(ids)
        revised = self._state.database.rows("SELECT id FROM stories WHERE revision > ?", changes)
        return {id for (id,) in revised}

    def _earlier_part(
        self, story: Story, taken: set[str], revisable: set[str]
    ) -> StoredStory | None:
        """An id comes from a story's first day, which a view may no longer or not yet hold."""
        incident = story.incident
        near = self._table.where(
            "kind = ? AND subject = ? AND status != 'withdrawn' AND \"end\" >= ? AND start <= ? "
            'ORDER BY "end" DESC',
            incident.kind,
            incident.subject,
            (incident.start - _SAME_STORY).timestamp(),
            incident.end.timestamp(),
        )
        for it in near:
            id = it.incident.id
            # Where nothing hangs on the old id, the story gets the one that a single run gives it.
            if id not in taken and (self._is_live or id not in revisable or self._is_judged(id)):
                return it
        return None

    def _can_wait(self, stored: StoredStory, story: Story, status: Status, may_defer: bool) -> bool:
        if (stored.status, stored.incident.severity) != (status, story.incident.severity):
            return False
        if stored.story == story:
            return True
        is_early = may_defer and time.time() - stored.stored < _pause(stored, story)
        self.is_holding_back |= is_early
        return is_early

    def _withdrawals(self, ids: Iterable[str]) -> list[tuple[Story, Status]]:
        """Stories with an analyst's verdict are never withdrawn."""
        stored = (self._table.get(id) for id in sorted(ids) if not self._is_judged(id))
        return [(it.story, "withdrawn") for it in stored if it]

    def _is_judged(self, id: str) -> bool:
        return any(not verdict.undone for verdict in self._state.verdicts.history(id))


def merge_stories(stored: Story, found: Story) -> Story:
    """One story from two views of it, each of which may lack a part of it. No host is lost."""
    old, new = stored.incident, found.incident
    sources = Hosts.joined([found.sources, stored.sources])
    targets = Hosts.joined([found.targets, stored.targets])
    is_whole = new.start <= old.start and old.end <= new.end and old.flows <= new.flows
    if is_whole and (sources.count, targets.count) == (new.source_count, new.target_count):
        return replace(found, incident=replace(new, id=old.id))
    are_apart = old.end < new.start or new.end < old.start
    incident = replace(
        max(old, new, key=lambda view: (view.score, view.end, view.flows)),
        id=old.id,
        start=min(old.start, new.start),
        end=max(old.end, new.end),
        sources=list(sources.addresses),
        source_count=sources.count,
        targets=list(targets.addresses),
        target_count=targets.count,
        flows=old.flows + new.flows if are_apart else max(old.flows, new.flows),
        selector=old.selector.widened(new.selector),
        names=old.names | new.names,
    )
    is_keyed = stored.contacts and found.contacts
    contacts = joined_keys([stored.contacts, found.contacts]) if is_keyed else b""
    return Story(incident, sources.whole, targets.whole, contacts)


def _status(story: Story, stored: StoredStory | None, now: datetime) -> Status:
    end = story.incident.end
    has_grown = stored is None or stored.status != "closed" or end > stored.incident.end
    return "open" if has_grown and now - end <= QUIET else "closed"


def _pause(stored: StoredStory, story: Story) -> float:
    old, new = stored.incident, story.incident
    if (old.end, old.flows) == (new.end, new.flows):
        return _REWORDING_SECONDS
    return GROWTH_SECONDS if stored.status == "open" else 0  # Its traffic may soon be forgotten.
