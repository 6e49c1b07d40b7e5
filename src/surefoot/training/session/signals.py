"""Signals are handled in `surefoot.processes.signals`."""

from surefoot.processes.signals import Signals

__all__ = ["Signals"]
