"""A network of desks with an ordinary day, and ways to run the learned tiers on it."""

from random import Random

from tests.traffic import SERVER, batch, talk
from tocsin.features.summary_store import LocalStore
from tocsin.runtime.baseline_learning import learn_baseline
from tocsin.runtime.tiers import assemble
from tocsin.triage.settings import Settings

HOUR = 3_600
DESKS = [f"10.0.0.{number}" for number in range(20, 32)]


def ordinary(hours, first=0, seed=0, desks=DESKS, **columns):
    """Each desk browses a few sites and opens files on the server."""
    random, flows = Random(seed), []
    for hour in range(first, first + hours):
        for desk in desks:
            for call in range(random.randint(6, 14)):
                site = f"198.51.{random.randrange(20)}.7"
                server, port = (SERVER, 445) if call < 2 else (site, 443)
                sizes = random.randint(600, 3_000), random.randint(2_000, 90_000)
                second = HOUR * (hour + random.random())
                flows.append(talk(second, desk, server, port, *sizes, **columns))
    return flows


def logins(hour, intruder=DESKS[0], count=5):
    neighbours = [desk for desk in DESKS if desk != intruder][:count]
    return [
        talk(HOUR * hour + 300 * n, intruder, neighbour, 3389, 9_000 * n + 900)
        for n, neighbour in enumerate(neighbours)
    ]


def learn(flows):
    with LocalStore(assemble(Settings(), None, 5).summaries) as store:
        store.add(batch(flows))
        return learn_baseline(store, Settings())


def judge(flows, model=None, budget=5):
    return assemble(Settings(), model, budget).run([batch(flows)])


def in_pieces(pipeline, flows, pieces):
    """Shuffled, in several batches, and spilled so that shards are judged in small groups."""
    shuffled = Random(pieces).sample(flows, len(flows))
    with LocalStore(pipeline.summaries, rows_in_memory=len(flows) // 2) as store:
        for piece in range(pieces):
            store.add(batch(shuffled[piece::pieces]))
        return pipeline.judge(store).incidents
