"""Any method as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
import polars as pl
from scipy.sparse import issparse
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from tocsin.errors import TocsinError
from tocsin.features.labels import BENIGN, Labelling
from tocsin.features.tables import as_frame
from tocsin.learning.attack_type import AttackTypeClassifier
from tocsin.learning.methods import method_named
from tocsin.learning.parameters import as_call, parse_call
from tocsin.learning.recall import hold_out_attacks
from tocsin.learning.training import Training, fit
from tocsin.stored import Array, Doubles


class TocsinClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier for `Pipeline`, `cross_val_score` and `GridSearchCV`.

    Every column is a feature. A binary method predicts the attack type one-vs-rest. A one-class
    method needs no `y`, and then predicts 0 for benign and 1 for an attack.

    Args:
        method: A name that `tocsin lab methods` lists.
        max_fpr: The false-positive rate at which the threshold is calibrated.
        seed: The random seed.
        benign: The label of benign rows, unless it is a usual one such as 0 or "normal".
        **hyperparameters: The method's own, which `tocsin lab methods NAME` lists.
    """

    def __init__(
        self,
        method: str = "hybrid",
        max_fpr: float = 0.01,
        seed: int = 0,
        benign: Any = None,
        **hyperparameters: Any,
    ) -> None:
        self.method = method
        self.max_fpr = max_fpr
        self.seed = seed
        self.benign = benign
        self._hyperparameters = hyperparameters

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **self._hyperparameters}

    def set_params(self, **params: Any) -> Self:
        """Hyperparameters are checked by `fit`, since they depend on the method."""
        own = super().get_params().keys()
        self._hyperparameters |= {name: params[name] for name in params if name not in own}
        super().set_params(**{name: params[name] for name in params if name in own})
        return self

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Rows are repeated in proportion to `sample_weight`. The threshold counts each once."""
        table = as_frame(_dense(X))
        self.n_features_in_ = table.width
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.array(table.columns, object)
        types = self._types(None if y is None else column_or_1d(y, warn=True))
        check_consistent_length(table, types, sample_weight)
        weights = None if sample_weight is None else _weights(sample_weight)
        if weights is not None:
            types = None if types is None else types.filter(weights > 0)
            table, weights = table.filter(weights > 0), weights[weights > 0]
        training = Training(self._call(), self.max_fpr, self.seed)
        self.classifier_ = fit(table, types, training, weights=weights)
        self.namer_, self.platt_ = AttackTypeClassifier(("1",)), None
        if types is not None and (types != BENIGN).any():
            self.namer_ = AttackTypeClassifier.fit(
                self.classifier_, table, types, training, weights
            )
            self.platt_ = self._platt_scaling(table, types, weights)
        return self

    def predict(self, X: Any) -> Array:
        return np.asarray(self.classes_[self._positions(*self._scored(X))])

    def predict_proba(self, X: Any) -> Array:
        """Probabilities by Platt scaling on held-out rows, or 1 - p-value if no attack was seen.

        `predict` keeps to `max_fpr`, so it does not always give the likeliest class.
        """
        table, scored = self._scored(X)
        attack = 1 - scored["p_value"].to_numpy()
        if self.platt_ is not None:
            attack = self.platt_.predict_proba(scored.select("score").to_numpy())[:, 1]
        probabilities = np.zeros((table.height, len(self.classes_)))
        probabilities[:, self.benign_index_] = 1 - attack
        probabilities[:, list(map(int, self.namer_.types))] = attack[:, None] * self._shares(table)
        return probabilities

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

    def _call(self) -> str:
        name, values = parse_call(self.method)
        plain = {key: np.asarray(it).tolist() for key, it in self._hyperparameters.items()}
        return as_call(name, values | plain)

    def _types(self, labels: Array | None) -> pl.Series | None:
        """Set `classes_`. Return each row's type: `benign`, or its class's position as text."""
        if labels is not None:
            assert_all_finite(labels, input_name="y")
            self.classes_, codes = np.unique(labels, return_inverse=True)
            self.benign_index_ = self._benign_index()
        if labels is None or len(self.classes_) == 1:
            self.classes_, self.benign_index_ = np.arange(2), 0
            return None
        names = [BENIGN if i == self.benign_index_ else str(i) for i in range(len(self.classes_))]
        return pl.Series(names).gather(codes)

    def _platt_scaling(self, table: pl.DataFrame, types: pl.Series, weights: Doubles | None) -> Any:
        is_attack = (types != BENIGN).to_numpy()
        held_out = hold_out_attacks(types, self.seed)
        if method_named(self.classifier_.method).one_class or not held_out.any():
            held_out = is_attack
        benign = self.classifier_.calibration.scores
        attacks = self.classifier_.score(table.filter(held_out))["score"].to_numpy()
        scores, sizes = np.append(benign, attacks), np.array([len(benign), len(attacks)])
        prior = np.average(is_attack, weights=weights)
        weight = np.repeat(sizes.sum() * np.array([1 - prior, prior]) / sizes, sizes)
        are_votes = ((scores >= 0) & (scores <= 1)).all()
        scaling = make_pipeline(
            FunctionTransformer(_log_odds if are_votes else None),
            StandardScaler(),
            LogisticRegression(C=100),
        )
        classes = np.repeat([0, 1], sizes)
        return scaling.fit(scores[:, None], classes, logisticregression__sample_weight=weight)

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

    def _shares(self, table: pl.DataFrame) -> Doubles:
        return self.namer_.shares(self.classifier_.encoding.matrix(table))

    def _positions(self, table: pl.DataFrame, scored: pl.DataFrame) -> Array:
        """The position in `classes_` of each row's predicted class."""
        flagged, positions = scored["verdict"] != BENIGN, np.full(table.height, self.benign_index_)
        named = self._shares(table.filter(flagged)).argmax(axis=1)
        positions[flagged.to_numpy()] = np.array(self.namer_.types, np.int64)[named]
        return positions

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


def _weights(given: Any) -> Doubles:
    weights = np.asarray(given, np.float64)
    if weights.ndim != 1 or not (np.isfinite(weights) & (weights >= 0)).all():
        raise TocsinError("sample_weight takes one number for each row, none of them negative.")
    return weights


def _log_odds(shares: Array) -> Array:
    return np.asarray(logit(np.clip(shares, 1e-9, 1 - 1e-9)))
