"""The kinds that the models raise. Their scores already account for the baseline."""

from tocsin.kinds.kind import Kind

ANOMALY = Kind(
    "anomaly",
    "anomaly",
    steps=(
        "Ask whether the host has a new job, user or program. Unusual is not always hostile.",
        "Look at its peers and ports in this period, and at any other incidents on it.",
    ),
    is_learned=True,
    is_unspecific=True,
    can_be_routine=False,
)
CLASSIFIED = Kind("classified", "classified attack", is_learned=True, can_be_routine=False)
KINDS = (ANOMALY, CLASSIFIED)
