"""Linear, Bayesian, tree, neighbour and one-class methods."""

from tocsin.learning.recipe import Method, Recipe
from tocsin.learning.stages.boosting import Boosting
from tocsin.learning.stages.forests import AdaBoost, Cart, Forest
from tocsin.learning.stages.linear import Logistic, naive_bayes
from tocsin.learning.stages.neighbours import KnnDistance, Neighbours
from tocsin.learning.stages.one_class import IsolationForest
from tocsin.learning.stages.quinlan import c45, id3
from tocsin.learning.stages.reduction import Pca
from tocsin.learning.stages.resampling import Resampled, smote
from tocsin.learning.stages.scaling import one_hot, standardise, unit_range
from tocsin.learning.stages.selection import Cfs, InformationGain

ROWS = 200_000  # For methods that hold every row as scaled columns.
NEIGHBOUR_ROWS = 100_000
TEN_COMPONENTS = (standardise, Pca(10))


METHODS: dict[str, Method] = {
    "logistic": Recipe("Logistic regression.", (standardise, Logistic()), max_rows=ROWS),
    "elastic-net": Recipe(
        "Logistic regression with equal L1 and L2 penalties.",
        (standardise, unit_range, Logistic(l1_ratio=0.5)),
        max_rows=ROWS,
    ),
    "naive-bayes": Recipe("Gaussian and categorical naive Bayes.", (naive_bayes,), max_rows=ROWS),
    "pca-logistic": Recipe(
        "Logistic regression on 10 principal components.",
        (*TEN_COMPONENTS, Logistic()),
        max_rows=ROWS,
    ),
    "cart": Recipe("A full CART tree.", (one_hot, Cart()), "category"),
    "pca-cart": Recipe(
        "A full tree on 10 principal components.", (*TEN_COMPONENTS, Cart()), "category", ROWS
    ),
    "id3": Recipe("ID3: information gain, many-way splits, no pruning.", (id3,), "category"),
    "c4.5": Recipe("C4.5: gain ratio and error-based pruning.", (c45,), "category"),
    "random-forest": Recipe("100 random trees.", (one_hot, Forest()), "category"),
    "smote-forest": Recipe(
        "A random forest after SMOTE resampling, for rare attacks.",
        (Resampled(smote, (one_hot, Forest())),),
        "category",
    ),
    "adaboost": Recipe("AdaBoost of 100 stumps.", (standardise, AdaBoost()), max_rows=ROWS),
    "cfs-forest": Recipe(
        "A random forest on columns chosen by correlation (CFS).",
        (Cfs(), one_hot, Forest()),
        "category",
    ),
    "gain-boosted-trees": Recipe(
        "Boosted trees on the 20 columns of most information gain.",
        (InformationGain(20), Boosting()),
    ),
    "knn": Recipe(
        "The vote of the 5 nearest rows.",
        (standardise, Neighbours(partial=False)),
        "category",
        NEIGHBOUR_ROWS,
    ),
    "isolation-forest": Recipe(
        "How few random cuts set a row apart.", (standardise, IsolationForest()), "benign", ROWS
    ),
    "distance": Recipe(
        "The mean distance to the 5 nearest benign rows.",
        (standardise, KnnDistance()),
        "benign",
        NEIGHBOUR_ROWS,
    ),
}
