"""What a table's labels mean: benign, an attack of some type, or unlabelled."""

import re
from dataclasses import dataclass

import polars as pl

from tocsin.errors import TocsinError
from tocsin.features import columns
from tocsin.features.columns import key, words
from tocsin.features.encoding import is_encodable
from tocsin.records.tally import Tally
from tocsin.stored import Stored

BENIGN = "benign"
ATTACK = "attack"  # The type of an attack whose label says no more than that.

_LABEL_NAMES = ("label", "labels", "class", "target", "attack", "malicious", "outcome", "y")
_TYPE_NAMES = ("type", "category", "subcategory", "threat", "family")
_LABEL_WORDS = {"label", "labels", "class", "attack", "malicious", "anomaly", "intrusion"}
_BENIGN_WORDS = {"normal", "benign", "legitimate"}
_BENIGN = {"good", "clean", "legit"}
_ATTACK = {ATTACK, "bad", "anomaly", "anomalous", "abnormal", "malicious"}
_NO, _YES = {"0", "false", "no", "negative"}, {"1", "true", "yes", "positive"}
_UNLABELLED = {"", "outlier", "unlabelled", "unlabeled", "unknown", "nan", "na", "null"}
_SAYS_BENIGN = r"(?i)^\W*(normal|benign)\W*$"
_MIN_AGREEMENT = 0.7  # Of two columns of labels, on the benign rows and on the attacks.
_MAX_LABELS = 500  # A column of more varied values is not read as labels.


def names_a_label(name: str) -> bool:
    return key(name) in _LABEL_NAMES or not _LABEL_WORDS.isdisjoint(words(name))


@dataclass(frozen=True)
class Labelling(Stored, kind="labelling"):
    """Where a table keeps its labels."""

    column: str
    type_column: str | None = None  # Names the attack, where `column` only says that it is one.
    benign: tuple[str, ...] = ()  # Labels that mean benign, besides the usual ones.

    @classmethod
    def find(
        cls, table: pl.DataFrame, column: str | None = None, benign: tuple[str, ...] = ()
    ) -> "Labelling | None":
        column = (
            _label_column(table, benign) if column is None else columns.named(table, str(column))
        )
        if column is None:
            return None
        if not is_encodable(table[column]):
            raise TocsinError(f'Column "{column}" holds neither numbers nor text, so no labels.')
        return cls(column, _type_column(table, _meanings(table[column], benign)), benign)

    @property
    def columns(self) -> list[str]:
        return [self.column, self.type_column] if self.type_column else [self.column]

    def labelled(self, table: pl.DataFrame, tally: Tally) -> tuple[pl.DataFrame, pl.Series]:
        """The rows that have a label, without its columns, and their types."""
        types, rest = self.types(table), table.drop(self.columns)
        if unlabelled := types.null_count():
            tally.skip("unlabelled_row", unlabelled)
            rest = table.filter(types.is_not_null()).drop(self.columns)
        return rest, types.drop_nulls()

    def types(self, table: pl.DataFrame) -> pl.Series:
        """For each row `benign`, the attack's type, or null if it is unlabelled."""
        types = _meanings(table[self.column], self.benign)
        if self.type_column is None:
            return types
        detail = _meanings(table[self.type_column], self.benign)
        return detail.zip_with(((types == ATTACK) & (detail != BENIGN)).fill_null(False), types)


def check_benign(table: pl.DataFrame, labelling: Labelling | None, benign: tuple[str, ...]) -> None:
    """Reject a `--benign` label that the table lacks: its rows would be learned as attacks."""
    if not benign:
        return
    if labelling is None:
        raise TocsinError("--benign needs a label column. Name it with --label.")
    found = sorted(table[labelling.column].drop_nulls().unique().cast(pl.String))
    known = set(map(_normalise, found))
    if absent := [label for label in benign if _normalise(label) not in known]:
        raise TocsinError(
            f"--benign names {columns.listed(absent)}, and the labels are {columns.listed(found)}."
        )


def restates(column: pl.Series, types: pl.Series) -> bool:
    """Whether a column duplicates the label, as a column of attack categories does."""
    is_attack = types != BENIGN
    if not (_is_text(column) and is_attack.any()) or column.n_unique() > _MAX_LABELS:
        return False
    if key(column.name) in _TYPE_NAMES and _names_attacks(column, types):
        return True
    meanings = _meanings(column)
    if column.cast(pl.String).str.contains(_SAYS_BENIGN).any():
        return _mostly_agree(meanings, types)
    return meanings.ne_missing(BENIGN).equals(is_attack) and not is_attack.all()


def _meanings(labels: pl.Series, benign: tuple[str, ...] = ()) -> pl.Series:
    """Normalise labels to `benign`, an attack type, or null for unlabelled."""
    text = labels.cast(pl.String)
    stated = {_normalise(label): BENIGN for label in benign}
    if any(label in _YES or _is_whole_number(label) for label in stated):
        # The classes are codes, and 0 is no more benign than any other.
        stated = dict.fromkeys(_NO, ATTACK) | stated
    meanings = {
        it: stated.get(_normalise(it)) or _normalise_label(it) for it in text.drop_nulls().unique()
    }
    return text.replace_strict(meanings, default=None, return_dtype=pl.String)


def _normalise(label: str) -> str:
    return re.sub(r"\.0*$", "", " ".join(label.split()).strip("'\"").casefold())


def _is_whole_number(label: str) -> bool:
    return label.removeprefix("-").isdecimal()


def _normalise_label(label: str) -> str | None:
    tidy = _normalise(label)
    name, parts = tidy if _is_whole_number(tidy) else key(tidy), set(words(label))
    if name in _UNLABELLED or "background" in parts:
        return None
    if parts & _BENIGN_WORDS or name in _BENIGN_WORDS:
        return ATTACK if parts & {"not", "non"} else BENIGN
    if name in _ATTACK | _YES:
        return ATTACK
    return BENIGN if name in _BENIGN | _NO or re.sub("^no[nt]?", "", name) in _ATTACK else tidy


def _label_column(table: pl.DataFrame, benign: tuple[str, ...]) -> str | None:
    """The column with a usual label name, or else one whose values look like labels."""
    table = table.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    flat = [column for column in table.iter_columns() if _could_be_labels(column)]
    for name in _LABEL_NAMES[:3]:
        for column in flat:
            if key(column.name) == name:
                return column.name
    for column in reversed(flat):
        if names_a_label(column.name):
            meanings = set(_meanings(column, benign).drop_nulls().unique())
            if BENIGN in meanings and (column.dtype == pl.String or meanings <= {BENIGN, ATTACK}):
                return column.name
    for column in reversed(flat):
        if column.dtype == pl.String and column.str.contains(_SAYS_BENIGN).any():
            return column.name
    return None


def _type_column(table: pl.DataFrame, types: pl.Series) -> str | None:
    """A column that names the attacks, if the labels do not."""
    if (types.drop_nulls().unique().is_in([BENIGN, ATTACK]).not_()).any():
        return None
    for column in table.iter_columns():
        named = names_a_label(column.name) or key(column.name) in _TYPE_NAMES
        if named and _is_text(column) and _names_attacks(column, types):
            return column.name
    return None


def _names_attacks(column: pl.Series, types: pl.Series) -> bool:
    """Whether a column names attack types, and gives those names to few or no benign rows."""
    meanings = _meanings(column)
    of_attacks = set(meanings.filter(types != BENIGN).unique()) - {None, ATTACK}
    of_benign = meanings.filter(types == BENIGN)
    disjoint = of_attacks.isdisjoint(of_benign.unique())
    return bool(of_attacks) and (disjoint or _mostly_agree(meanings.fill_null(BENIGN), types))


def _mostly_agree(meanings: pl.Series, types: pl.Series) -> bool:
    """Whether both call the same rows benign, allowing for wrong labels in either."""
    agree = meanings.eq_missing(BENIGN) == (types == BENIGN)
    sides = (agree.filter(types == BENIGN), agree.filter(types != BENIGN))
    return all(len(side) and side.sum() >= _MIN_AGREEMENT * len(side) for side in sides)


def _is_text(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical, pl.Enum)


def _could_be_labels(column: pl.Series) -> bool:
    return is_encodable(column) and column.null_count() < len(column)
