"""A run's diagnosis as one HTML page."""

from rushlight.report.assembly import diagnose_run
from rushlight.report.contents import Report

__all__ = ["Report", "diagnose_run"]
