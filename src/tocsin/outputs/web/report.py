"""A detection as one web page, which needs no network and runs no script."""

from base64 import b64encode
from collections import Counter
from hashlib import sha256

from markupsafe import Markup

import tocsin
from tocsin.outputs.phrases import blind_spots, headline, intrusions_of, verdict
from tocsin.outputs.web.templates import environment, stylesheet
from tocsin.records.detection import Detection

MAX_DETAILED = 200  # Later incidents get a line each.


def report(detection: Detection, subject: str) -> str:
    style, severities = stylesheet(), Counter(incident.severity for incident in detection)
    page = environment().get_template("report.html")
    return page.render(
        detection=detection,
        subject=subject,
        headline=verdict(detection) if detection.tally.damage else headline(severities),
        severities=severities,
        blind_spots=blind_spots(detection),
        intrusions=intrusions_of(detection[:MAX_DETAILED]),
        max_detailed=MAX_DETAILED,
        style=Markup(style),
        style_hash=b64encode(sha256(style.encode()).digest()).decode(),
        version=tocsin.__version__,
    )
