"""What each tier finds by itself in the cases, and what it adds to the behaviours."""

from collections import defaultdict
from collections.abc import Sequence

from benchmarks.learned_tiers import cases
from benchmarks.learned_tiers.cases import BUDGET, CAMPUS, FAMILIES, Case, Corpus
from tocsin.detectors.anomaly import Anomaly
from tocsin.detectors.behaviours import behaviours
from tocsin.kinds import kind_of
from tocsin.outputs.study_report import ReportTable
from tocsin.records.finding import Severity
from tocsin.records.incident import Incident
from tocsin.runtime.pipeline import Pipeline
from tocsin.runtime.tiers import learned_tiers

_FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names}


def tier_table(corpus: Corpus) -> ReportTable:
    results = _results(corpus)
    attacks = [case for case in corpus.cases if case.kind != "none"]
    benign = [case for case in corpus.cases if case.kind == "none"]
    known = {case for case in attacks if _is_found(case, results["behaviours"][case.input])}
    rows = []
    for tiers, by_input in results.items():
        judged = [case for case in attacks if case.input in by_input]
        found = {case for case in judged if _is_found(case, by_input[case.input])}
        false = [
            it for case in benign for it in by_input.get(case.input, ()) if case.names_hosts_of(it)
        ]
        medium = sum(incident.level >= Severity.MEDIUM for incident in false)
        counts = (len(judged), len(found), len(found - known), len(false) - medium, medium)
        rows.append([tiers, *map(str, counts)])
    header = ["Tiers", "Could judge", "Found", "Not by behaviours", "False, low", "False, medium"]
    note = (
        f"Of {len(attacks)} attack cases and {len(benign)} benign ones. A learned tier finds an "
        "attack if it accuses the right hosts, at any severity. No model has seen the network that "
        "it judges, but for the campus's first half, without its bot."
    )
    return ReportTable("What each tier adds", header, rows, note)


def _results(corpus: Corpus) -> dict[str, dict[str, Sequence[Incident]]]:
    campus = cases.baseline_of(cases.halves(corpus.benign_site(CAMPUS))[0])
    models = {
        family: cases.trained_on(cases.others(corpus, family)) for family in (None, *FAMILIES)
    }
    results: dict[str, dict[str, Sequence[Incident]]] = defaultdict(dict)
    for name in dict.fromkeys(case.input for case in corpus.cases):
        model = models[_FAMILY_OF.get(name)]
        choices = {
            "behaviours": behaviours(),
            "anomaly, no model": [Anomaly(BUDGET)],
            "anomaly, the campus's baseline": learned_tiers(campus, BUDGET),
            "classifier": learned_tiers(model, BUDGET)[1:],
            "behaviours and anomaly": [*behaviours(), Anomaly(BUDGET)],
        }
        with cases.summarised(corpus[name], model) as store:
            for tiers, detectors in choices.items():
                detection = Pipeline(detectors).judge(store)
                by_input = results[tiers]
                if len(detection.unjudged) < len(detectors):
                    by_input[name] = detection
    return results


def _is_found(case: Case, incidents: Sequence[Incident]) -> bool:
    """Where a case names no host, no incident of a learned tier can be shown to be right."""
    names_a_host = {case.source, case.target} != {"-"}
    return any(
        case.is_met_by(it)
        or (kind_of(it.kind).is_learned and names_a_host and case.names_hosts_of(it))
        for it in incidents
    )
