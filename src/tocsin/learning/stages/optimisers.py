"""Metaheuristic optimisers over the unit cube.

Each is an endless generator that yields points, one a row, and is sent their costs.
"""

from collections.abc import Callable, Generator

import numpy as np
from numpy.random import Generator as Random

from tocsin.stored import Array, Doubles

Search = Generator[Array, Doubles, None]
Optimiser = Callable[[Random, int, int], Search]  # Given the dimensions and the trials to come.

POPULATION = 10
ANT_OPTIONS = 4  # In each dimension.


def minimise(
    cost: Callable[[Doubles], float], optimiser: Optimiser, dimensions: int, trials: int, seed: int
) -> Doubles:
    """The best point within `trials` evaluations. A cost of 0, the minimum, ends the search."""
    search = optimiser(np.random.default_rng(seed), dimensions, trials)
    met: list[tuple[float, Doubles]] = []
    points = next(search)
    while True:
        for point in points:
            met.append((cost(point), point.copy()))
            if len(met) == trials or met[-1][0] == 0:
                return min(met, key=lambda trial: trial[0])[1]
        points = search.send(np.array([trial[0] for trial in met[-len(points) :]]))


def genetic(random: Random, dimensions: int, trials: int) -> Search:
    """Genetic algorithm: binary tournaments, uniform crossover, mutation and elitism."""
    parents = random.random((POPULATION, dimensions))
    costs = yield parents
    while True:
        rivals = random.integers(POPULATION, size=(2, 2, POPULATION))
        mothers, fathers = parents[np.where(costs[rivals[0]] < costs[rivals[1]], *rivals)]
        children = np.where(random.random(parents.shape) < 0.5, mothers, fathers)
        mutated = random.random(parents.shape) < max(1 / dimensions, 0.05)
        children[mutated] = random.random(mutated.sum())
        costs = np.append(costs, (yield children))
        fittest = np.argsort(costs, kind="stable")[:POPULATION]
        parents, costs = np.vstack([parents, children])[fittest], costs[fittest]


def particle_swarm(random: Random, dimensions: int, trials: int) -> Search:
    """Particle swarm optimisation, with a constriction factor."""
    points = random.random((POPULATION, dimensions))
    velocities = (random.random(points.shape) - points) / 2
    bests, best_costs = points.copy(), (yield points)
    while True:
        own, shared = 1.496 * random.random((2, *points.shape))
        leader = bests[best_costs.argmin()]
        velocities = 0.73 * velocities + own * (bests - points) + shared * (leader - points)
        points = np.clip(points + velocities, 0, 1)
        costs = yield points
        better = costs < best_costs
        bests[better], best_costs[better] = points[better], costs[better]


def gravitational(random: Random, dimensions: int, trials: int) -> Search:
    """Gravitational search: better points attract the others, with a force that decays."""
    points = random.random((POPULATION, dimensions))
    velocities = np.zeros_like(points)
    progress = 0.0
    while True:
        costs = yield points
        progress += POPULATION / trials
        masses = costs.max() - costs + 1e-12
        masses /= masses.sum()
        heaviest = np.argsort(-masses, kind="stable")[: max(round(POPULATION * (1 - progress)), 1)]
        offsets = points[heaviest] - points[:, None]
        directions = offsets / (np.linalg.norm(offsets, axis=2, keepdims=True) + 1e-12)
        pulls = random.random((POPULATION, len(heaviest), 1)) * masses[heaviest, None] * directions
        gravity = np.sqrt(dimensions) * np.exp(-3 * progress)
        velocities = random.random(points.shape) * velocities + gravity * pulls.sum(axis=1)
        points = np.clip(points + velocities, 0, 1)


def bee_colony(random: Random, dimensions: int, trials: int) -> Search:
    """Artificial bee colony: workers and onlookers search locally, and scouts restart."""
    count = POPULATION // 2
    sources, failures = random.random((count, dimensions)), np.zeros(count, int)
    costs = yield sources
    while True:
        quality = 1 / (costs + costs.mean())
        for source in [*range(count), *random.choice(count, count, p=quality / quality.sum())]:
            other, axis = (source + random.integers(1, count)) % count, random.integers(dimensions)
            point = sources[source].copy()
            point[axis] += random.uniform(-1, 1) * (point[axis] - sources[other, axis])
            point = np.clip(point, 0, 1)
            (cost,) = yield point[None]
            failures[source] += 1
            if cost < costs[source]:
                sources[source], costs[source], failures[source] = point, cost, 0
        stalest = failures.argmax()
        if failures[stalest] > count * dimensions:
            sources[stalest], failures[stalest] = random.random(dimensions), 0
            (costs[stalest],) = yield sources[stalest][None]


def ant_colony(random: Random, dimensions: int, trials: int) -> Search:
    """Ant colony optimisation: pheromone on each dimension's options favours cheaper paths."""
    pheromone = np.ones((dimensions, ANT_OPTIONS))
    while True:
        odds = pheromone / pheromone.sum(axis=1, keepdims=True)
        paths = np.array([random.choice(ANT_OPTIONS, POPULATION // 2, p=row) for row in odds]).T
        costs = yield (paths + 0.5) / ANT_OPTIONS
        pheromone = np.maximum(0.7 * pheromone, pheromone.max() / 20)  # No path is given up.
        np.add.at(pheromone, (np.arange(dimensions), paths), (costs.min() / costs[:, None]) ** 2)
