"""The P4 pipeline, and the control plane's side of it."""

from testbed.engine.switch.arrays import Count, Rate, Refused
from testbed.engine.switch.device import Anomaly, Drop, P4Switch, Replica, SentDigest
from testbed.engine.switch.tables import MatchTable

__all__ = ["Anomaly", "Count", "Drop", "MatchTable", "P4Switch", "Rate", "Refused", "Replica", "SentDigest"]
