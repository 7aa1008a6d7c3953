"""toolrig.toml: a target, who may call what, and how to count what really happened."""

from toolrig.testing.config.loading import FILE_NAME, load
from toolrig.testing.config.tables import ANONYMOUS, Config

__all__ = ["ANONYMOUS", "FILE_NAME", "Config", "load"]
