"""The methods that `train` picks by itself, and the hybrid's trees alone for comparison."""

from tocsin.learning.hybrid.method import Hybrid, OneClassBaseline
from tocsin.learning.recipe import Method, Recipe
from tocsin.learning.stages.boosting import Boosting

METHODS: dict[str, Method] = {
    "hybrid": Hybrid(),
    "baseline": OneClassBaseline(),
    "boosted-trees": Recipe("Gradient-boosted trees.", (Boosting(),)),
}
