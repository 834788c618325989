"""Models as plain C for microcontrollers, and the boards that run them."""

from tenloom.micro.model import CModel
from tenloom.micro.report import BudgetError, Report
from tenloom.runtime.c.sources import Sources

__all__ = ["BudgetError", "CModel", "Report", "Sources"]
