"""An App's actions as tools for an agent loop in the same process."""

from toolrig.surfaces.toolkit.calls import ProviderCall
from toolrig.surfaces.toolkit.results import ToolResult, messages_for
from toolrig.surfaces.toolkit.toolkit import AsyncToolkit, Toolkit

__all__ = ["AsyncToolkit", "ProviderCall", "ToolResult", "Toolkit", "messages_for"]
