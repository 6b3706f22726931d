from .api.adaptation import ask as ask
from .api.adaptation import drift as drift
from .api.adaptation import questions as questions
from .api.adaptation import retrain as retrain
from .api.adaptation import stored_drift as stored_drift
from .api.detection import detect as detect
from .api.detection import write_report as write_report
from .api.events import read_events as read_events
from .api.explanation import explain as explain
from .api.extraction import extract as extract
from .api.feedback import feedback as feedback
from .api.flows import read_flows as read_flows
from .api.hunting import hosts as hosts
from .api.hunting import hunt as hunt
from .api.hunting import query as query
from .api.incidents import read_incidents as read_incidents
from .api.models import evaluate as evaluate
from .api.models import load as load
from .api.models import train as train
from .api.queue import incidents as incidents
from .api.rules import make_rules as make_rules
from .api.spark import detect_spark as detect_spark
from .api.watching import watch as watch
from .errors import TocsinError as TocsinError
from .lab.compare import compare as compare

__version__: str
