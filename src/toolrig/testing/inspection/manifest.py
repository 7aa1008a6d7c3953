"""Every check that `toolrig check` can make, as a requirement with its source."""

from toolrig.testing.inspection import (
    authentication,
    changes,
    fastmcp_traps,
    portability,
    usability,
    validity,
    wording,
)
from toolrig.testing.inspection.protocol.examination import OTHER_REVISIONS, PROTOCOL_RULES
from toolrig.testing.inspection.rules import Rule

#: Every rule of `toolrig check`, with its source.
REQUIREMENTS: tuple[Rule[object], ...] = (
    *PROTOCOL_RULES,
    OTHER_REVISIONS,
    *validity.RULES,
    *usability.RULES,
    *wording.RULES,
    *portability.RULES,
    *portability.LIMITS,
    *authentication.RULES,
    *fastmcp_traps.RULES,
    changes.GONE,
    *changes.RULES,
)
