"""Support vector machines, and the hybrids that are built around them."""

from tocsin.learning.recipe import Method, Recipe, Stage
from tocsin.learning.stages.incremental import IncrementalSvm
from tocsin.learning.stages.linear import naive_bayes
from tocsin.learning.stages.networks import Perceptron
from tocsin.learning.stages.reduction import DistanceSums, KernelPca, Pca, wavelets
from tocsin.learning.stages.resampling import Resampled, medoids, without_suspects
from tocsin.learning.stages.scaling import standardise
from tocsin.learning.stages.selection import InformationGain, SvmElimination
from tocsin.learning.stages.stacking import Stacked
from tocsin.learning.stages.svm import OneAgainstRest, OneClassSvm, Svm, multiple_kernel_svm
from tocsin.learning.stages.tuning import Tuned
from tocsin.stored import Doubles

ROWS = 30_000  # An SVM's cost grows with the square of its rows.


def _svm_at(settings: Doubles) -> tuple[Stage, ...]:
    """A cost from 1 to 1,000, and from an eighth to eight times the usual gamma."""
    return (Svm(1000 ** settings[0], 8 ** (2 * settings[1] - 1)),)


def _settings_by(search: str) -> Tuned:
    return Tuned(search, _svm_at, settings=2, trials=50)


def _svm(summary: str, *stages: Stage) -> Recipe:
    return Recipe(summary, stages, max_rows=ROWS)


METHODS: dict[str, Method] = {
    "svm": _svm("An SVM with a radial kernel.", standardise, Svm()),
    "multiclass-svm": Recipe(
        "An SVM for each category against the rest.",
        (standardise, OneAgainstRest()),
        "category",
        ROWS,
    ),
    "one-class-svm": Recipe(
        "A boundary around the benign rows.", (standardise, OneClassSvm()), "benign", ROWS
    ),
    "self-labelling-svm": Recipe(
        "A one-class SVM that first labels and drops suspect rows.",
        (standardise, Resampled(without_suspects, (OneClassSvm(),))),
        "benign",
        ROWS,
    ),
    "multiple-kernel-svm": Recipe(
        "An SVM that learns a mix of five kernels.",
        (standardise, multiple_kernel_svm),
        max_rows=5000,
    ),
    "reserved-set-svm": Recipe(
        "An incremental SVM that keeps a reserved set.",
        (standardise, IncrementalSvm(half_partition=False)),
        max_rows=100_000,
    ),
    "bee-colony-svm": _svm(
        "Columns by information gain, SVM settings by a bee colony.",
        InformationGain(26),
        standardise,
        _settings_by("bee-colony"),
    ),
    "genetic-svm": _svm(
        "Columns and SVM settings by a genetic search.",
        Tuned("genetic", lambda at: (standardise, *_svm_at(at)), 2, trials=120, selects=True),
    ),
    "pca-svm": _svm("An SVM on 20 principal components.", standardise, Pca(20), Svm()),
    "genetic-pca-svm": _svm(
        "An SVM on principal components chosen by a genetic search.",
        standardise,
        Pca(40),
        Tuned("genetic", _svm_at, settings=2, trials=120, selects=True),
    ),
    "kernel-pca-svm": _svm(
        "Kernel PCA, then SVM settings by a genetic search.",
        standardise,
        KernelPca(30),
        _settings_by("genetic"),
    ),
    "wavelet-svm": _svm("An SVM on Haar wavelet coefficients.", standardise, wavelets, Svm()),
    "distance-sum-svm": _svm(
        "An SVM on sums of distances to cluster centres.",
        standardise,
        DistanceSums(10),
        standardise,
        Svm(),
    ),
    "stacked-svm": Recipe(
        "An SVM stacked with a neural network.",
        (standardise, Stacked((Svm(), Perceptron((20, 10), epochs=30)))),
        max_rows=ROWS,
        deep=True,
    ),
    "medoids-svm-bayes": Recipe(
        "Naive Bayes on k-medoids rows and 15 columns that an SVM selects.",
        (Resampled(medoids, (SvmElimination(15), naive_bayes)),),
    ),
}
