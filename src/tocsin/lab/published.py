"""Figures that papers and notebooks report for the methods here."""

from typing import NamedTuple

# To match, a figure is at most one point worse, and its errors are at most twice as many.
TOLERANCE, MAX_ERROR_RATIO = 0.01, 2
_LOWER_IS_BETTER = ("fpr", "fnr")
# The official test sets that have the same columns as each training set.
OFFICIAL_TESTS = {
    "Kaggle": ("KDDTest+", "KDDTest-21"),
    "KDDTrain+": ("KDDTest+", "KDDTest-21"),
    "KDD Cup 99": ("corrected",),
    "UNSW-NB15": (),
}


class Claim(NamedTuple):
    """The metrics that a source reports for one method on one data set."""

    data: str
    method: str
    figures: dict[str, float]
    rows: int | None = None  # If it used a sample of the data.

    def outcome(self, ours: dict[str, float | None]) -> str:
        """Whether it is beaten, matched or missed, by the metric in which ours do worst."""
        errors = []  # Ours, and the published.
        for name, published in self.figures.items():
            if (value := ours[name]) is None:
                return "missed"
            pair = value, published
            errors.append(pair if name in _LOWER_IS_BETTER else (1 - value, 1 - published))
        if all(our <= their for our, their in errors):
            return "beaten"
        is_near = all(
            our <= min(their + TOLERANCE, MAX_ERROR_RATIO * their) for our, their in errors
        )
        return "matched" if is_near else "missed"


class Thesis(NamedTuple):
    """A source's claim that one of its methods has far fewer false positives than another."""

    data: str
    better: str
    worse: str


THESES = (Thesis("KDDTrain+", "lstm", "svm"),)
CLAIMS = (
    Claim("Kaggle", "pca-logistic", {"accuracy": 0.95773}),
    Claim("Kaggle", "pca-cart", {"accuracy": 0.99147}),
    Claim("Kaggle", "pca-small-tree", {"accuracy": 0.97658}),
    Claim("Kaggle", "mlp", {"accuracy": 0.99484, "precision": 0.99656, "f1": 0.99442}),
    Claim("KDDTrain+", "lstm", {"accuracy": 0.9676, "fpr": 0.01, "fnr": 0.03}),
    Claim("KDDTrain+", "svm", {"accuracy": 0.87, "fpr": 0.1, "fnr": 0.03}),
    Claim("KDDTrain+", "partial-knn-3", {"accuracy": 0.996}, rows=12_597),
    Claim("KDDTrain+", "partial-knn", {"accuracy": 0.996}, rows=12_597),
    Claim("KDDTrain+", "partial-knn-10", {"accuracy": 0.996}, rows=12_597),
    Claim("KDDTrain+", "bee-colony-svm", {"recall": 0.9853, "fpr": 0.0003}),
    Claim("KDDTrain+", "particle-swarm-svm", {"recall": 0.998, "fpr": 0.009}),
    Claim("KDD Cup 99", "genetic-svm", {"recall": 0.9833, "fpr": 0.005}),
    Claim("KDD Cup 99", "genetic-pca-svm", {"recall": 0.9996, "fpr": 0.0049}),
    Claim("KDD Cup 99", "kernel-pca-svm", {"recall": 0.9637, "fpr": 0.0095}),
    Claim("KDD Cup 99", "gravitational-svm", {"recall": 0.975, "fpr": 0.0003}),
    Claim("KDD Cup 99", "reserved-set-svm", {"recall": 0.8917, "fpr": 0.049}),
    Claim("KDD Cup 99", "candidate-vector-svm", {"recall": 0.9014, "fpr": 0.0231}),
    Claim("KDD Cup 99", "medoids-svm-bayes", {"recall": 0.901, "fpr": 0.0636}),
    Claim("UNSW-NB15", "wavelet-svm", {"recall": 0.9592}),
)
CFS_FEATURES = 14  # On NSL-KDD.
