"""Retro-hunting: matches new indicators against the traffic that a state directory holds."""

import json
from dataclasses import dataclass, replace
from datetime import datetime

from tocsin.detectors.watchlist import watchlist_detectors
from tocsin.intel.index import Intel
from tocsin.intel.matching import MATCHED_EVENTS, only_listed
from tocsin.records.batch import Batch
from tocsin.records.story import Story
from tocsin.runtime.pipeline import Pipeline
from tocsin.runtime.stories import Stories
from tocsin.state.directory import State
from tocsin.triage.allow_list import is_allowed

_MATCHED = "matched with"  # A note: the indicators that all stored traffic has been matched with.


@dataclass(frozen=True)
class Rematch:
    """The hits of a set of indicators in the stored traffic."""

    digest: str
    stories: list[Story]

    def store(self, state: State, stories: Stories, now: datetime) -> list[str]:
        """Store the stories that are new or have grown, and return their ids."""
        with state.database.transaction():
            news = [story for story in self.stories if _is_news(state, story)]
            ids = stories.update(news, now, None, may_defer=False)
            # Their traffic may lie past the horizon, whose next judgement would withdraw them.
            stories.settle("id NOT IN (SELECT value FROM json_each(?))", json.dumps(ids))
            state.notes.put(_MATCHED, self.digest)
        return ids


def is_matched(state: State, intel: Intel) -> bool:
    return bool(state.notes.get(_MATCHED, Intel().digest) == intel.digest)


def rematch(state: State, pipeline: Pipeline) -> Rematch:
    intel, allow = pipeline.settings.intel, pipeline.settings.allow
    state.notes.put(_MATCHED, None)
    if not intel:
        return Rematch(intel.digest, [])
    events = (Batch(events={it: rows}) for it in MATCHED_EVENTS for rows in state.events.frames(it))
    listed = only_listed(intel, events, state.flows.frames())
    found = replace(pipeline, detectors=watchlist_detectors(intel)).run(listed)
    return Rematch(intel.digest, [it for it in found.stories if not is_allowed(it.incident, allow)])


def _is_news(state: State, story: Story) -> bool:
    if not (stored := state.incidents.stories.get(story.incident.id)):
        return True
    new, old = story.incident, stored.incident
    is_longer = new.start < old.start or new.end > old.end
    return is_longer or new.flows > old.flows or new.level > old.level
