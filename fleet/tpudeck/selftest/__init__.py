"""Try the whole path on a real project, with the smallest spot slice, and leave nothing there."""

from tpudeck.selftest.report import Report
from tpudeck.selftest.trial import Plan, Trial, plan

__all__ = ["Plan", "Report", "Trial", "plan"]
