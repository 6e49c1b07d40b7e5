"""Exact resume: runs killed at random moments must end as unbroken runs do."""

from benchmarks.kills.comparison import quick_check

__all__ = ["quick_check"]
