"""Any method as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
import polars as pl
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from tocsin.errors import TocsinError
from tocsin.features.labels import BENIGN, Labelling
from tocsin.features.tables import as_frame
from tocsin.learning.naming import Namer
from tocsin.learning.training import Training, fit
from tocsin.stored import Array


class TocsinClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Works in `Pipeline`, `cross_val_score` and `GridSearchCV`. Every column is a feature.

    `benign` is the label of benign rows, needed only if it is not a usual one such as 0 or
    "normal". A method of two classes names attacks by one model for each label against the other
    attacks. A one-class method needs no `y`, and then predicts 0 for benign and 1 for an attack.
    """

    def __init__(
        self, method: str = "hybrid", max_fpr: float = 0.01, seed: int = 0, benign: Any = None
    ) -> None:
        self.method = method
        self.max_fpr = max_fpr
        self.seed = seed
        self.benign = benign

    def fit(self, X: Any, y: Any = None) -> Self:
        table = as_frame(_dense(X))
        self.n_features_in_ = table.width
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.array(table.columns, object)
        types = self._types(None if y is None else column_or_1d(y, warn=True))
        check_consistent_length(table, types)
        training = Training(self.method, self.max_fpr, self.seed)
        self.classifier_ = fit(table, types, training)
        self.namer_ = (
            Namer(("1",)) if types is None else Namer.fit(self.classifier_, table, types, training)
        )
        return self

    def predict(self, X: Any) -> Array:
        return np.asarray(self.classes_[self._positions(*self._scored(X))])

    def decision_function(self, X: Any) -> Array:
        """The distance from the threshold, in scikit-learn's shapes.

        With two classes it is positive for the second. With more there is a column for each, and
        only that of the predicted class is positive.
        """
        table, scored = self._scored(X)
        distance = np.abs(scored["score"].to_numpy() - self.classifier_.threshold)[:, None]
        is_predicted = self._positions(table, scored)[:, None] == np.arange(len(self.classes_))
        signed = np.where(is_predicted, distance, -distance)
        return np.asarray(signed[:, 1] if len(self.classes_) == 2 else signed)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def _types(self, labels: Array | None) -> pl.Series | None:
        """Learn the classes, and call each but the benign one by its position among them."""
        if labels is not None:
            assert_all_finite(labels, input_name="y")
            self.classes_, codes = np.unique(labels, return_inverse=True)
            self.benign_index_ = self._benign_index()
        if labels is None or len(self.classes_) == 1:
            self.classes_, self.benign_index_ = np.arange(2), 0
            return None
        names = [BENIGN if i == self.benign_index_ else str(i) for i in range(len(self.classes_))]
        return pl.Series(names).gather(codes)

    def _scored(self, X: Any) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Columns are found by name if both tables have names, and otherwise by position."""
        check_is_fitted(self)
        table = as_frame(X := _dense(X))
        names = [feature.name for feature in self.classifier_.encoding.features]
        if isinstance(X, np.ndarray) or names == [f"x{i}" for i in range(len(names))]:
            if table.width != len(names):
                raise TocsinError(f"X has {table.width} columns, and training had {len(names)}.")
            table = table.rename(dict(zip(table.columns, names, strict=True)))
        return table, self.classifier_.score(table, Training.threads)

    def _positions(self, table: pl.DataFrame, scored: pl.DataFrame) -> Array:
        """Of each row's class, among `classes_`."""
        shares = self.namer_.shares(self.classifier_.encoding.matrix(table))
        named = np.array(self.namer_.types, np.int64)[shares.argmax(axis=1)]
        return np.where(scored["verdict"] == BENIGN, self.benign_index_, named)

    def _benign_index(self) -> int:
        if self.benign is None:
            labels = pl.DataFrame({"y": self.classes_.astype(str)})
            matches = Labelling("y").types(labels).eq_missing(BENIGN).to_numpy()
        else:
            matches = self.classes_ == self.benign
        if matches.sum() != 1:
            raise TocsinError("Exactly one label must mean benign. Name it with benign=.")
        return int(matches.argmax())


def _dense(X: Any) -> Any:
    """Encoders give sparse matrices, and people give lists of rows."""
    if issparse(X):
        return X.toarray()
    return np.array(X, object) if isinstance(X, list | tuple) else X
