"""What `toolrig check` finds out about a server with no description, and without running a tool."""

from toolrig.testing.inspection.connection import CallerCredential
from toolrig.testing.inspection.inspector import opening_checks

#: The families of the checks that `toolrig test` opens with.
FAMILIES = ("protocol", "schema", "auth")

__all__ = ["FAMILIES", "CallerCredential", "opening_checks"]
