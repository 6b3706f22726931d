"""Acts: observable operations of a host, such as creating a service. Each is one signal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from tocsin.features.actions import ADMIN_SHARE, account, action, detail, name
from tocsin.verdict.scorecard import Scorecard, Signal, ramp
from tocsin.verdict.tuning import Tuning

Test = pl.Expr | Callable[[Tuning], pl.Expr]
BIAS = -4  # So an act is `low` on its own from a weight of 2, and `medium` from 4.

on_admin_share = detail.str.contains(ADMIN_SHARE)
# Windows gives its NetBIOS name, of at most 15 capitals. Attack tools give none, or a random one.
is_nameless_login = (
    (action == "login")
    & (detail == "ntlm")
    & (account != "")
    & name.fill_null("").str.contains("^$|^[[:alnum:]]{16}$")
)


@dataclass(frozen=True, eq=False)
class Act:
    name: str
    weight: float
    test: Test  # For rows of the actions summary.
    deed: str  # What the source did. `{n}` is the amount, and `{name}` an example.
    technique: str = ""
    # "administration" can be routine, "attack" never is, and "context" only counts beside another
    # act.
    nature: Literal["administration", "attack", "context"] = "administration"
    amount: Literal["times", "names", "accounts", "hosts", "busiest_minute"] = "times"
    between: tuple[float, float] = (0, 1)  # The amounts at which the signal's level is 0 and 1.
    unless: pl.Expr | None = None  # A benign explanation, which cancels the signal.

    def rows(self, tuning: Tuning) -> pl.Expr:
        return self.test if isinstance(self.test, pl.Expr) else self.test(tuning)

    @property
    def signal(self) -> Signal:
        level = ramp(pl.col(self.name), *self.between)
        if self.unless is not None:
            level *= ~self.unless.fill_null(False)
        sentence = self.deed.format(n=f"{{{self.name}:,}}", name=f"{{{self.name}_name}}")
        return Signal(self.name, self.weight, level, sentence)


def scorecard(name: str, acts: Sequence[Act], *others: Signal) -> Scorecard:
    steady = Signal(
        "steady", -2.5, pl.col("is_steady"), "it does the same hour after hour, as a job does"
    )
    expected = Signal(
        "expected",
        -1,
        pl.col("is_expected"),
        "all that it did is routine for this host and account, or fits its role",
    )
    main = [act.signal for act in acts if act.nature != "context"]
    context = [_only_with(main, act.signal) for act in acts if act.nature == "context"]
    return Scorecard(name, BIAS, (*main, *context, *others, steady, expected))


def _only_with(main: Sequence[Signal], context: Signal) -> Signal:
    """The context signal, set to zero unless one of the main signals fires."""

    def level(tuning: Tuning) -> pl.Expr:
        return context.level_for(tuning) * (
            pl.max_horizontal(it.level_for(tuning) for it in main) > 0
        )

    return replace(context, level=level)


def calls(knowledge: str) -> Callable[[Tuning], pl.Expr]:
    """A test for the RPC calls in the named list of knowledge.toml."""
    return lambda tuning: (action == "call") & name.is_in(tuning.known(knowledge))


def mentions(text: pl.Expr, knowledge: str, tuning: Tuning) -> pl.Expr:
    return text.str.contains_any(tuning.known(knowledge), ascii_case_insensitive=True)


def searches(knowledge: str) -> Callable[[Tuning], pl.Expr]:
    """A test for LDAP filters with a term from the named list of knowledge.toml, not negated."""
    wanted = name.str.replace_all(r"\(!\(?[^()]*\)", "")
    return lambda tuning: (action == "search") & mentions(wanted, knowledge, tuning)
