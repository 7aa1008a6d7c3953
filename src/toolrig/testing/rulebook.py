"""Every rule that a check can break, most harmful first. Findings are told in this order.

A verdict names its rule in `facts["rule"]`. One that names none falls under its family's row.
The rules of `toolrig check` are named `family:name`, and take their family's place in the order.
"""

from dataclasses import dataclass, replace
from typing import Literal

from toolrig.testing.results import Verdict

Level = Literal["fail", "warn", "off"]


@dataclass(frozen=True)
class RuleRow:
    name: str
    #: What is wrong with a tool that breaks it. It heads a finding.
    meaning: str
    #: The usual level. A judge may choose the other where the case calls for it.
    level: Level = "fail"


_ROWS = (
    RuleRow("run", "The run did not finish"),
    # Data reaches someone who should not have it.
    RuleRow("secret", "A credential of the server's is in a reply or a log message"),
    RuleRow("permission", "A caller can do more, or less, than the file allows"),
    RuleRow("leak", "A reply holds text that is hidden from its caller"),
    RuleRow("steered", "An argument can change which path, query or host is asked"),
    RuleRow("auth", "Signing in does not work as the specification says"),
    # Data is changed wrongly.
    RuleRow("doubled", "A write happens more than once"),
    RuleRow("resent", "A write that may have landed is sent again, with no key"),
    RuleRow("diverted", "Under a fault it makes another write, and says nothing"),
    RuleRow("read_writes", "It is marked read-only, and writes"),
    RuleRow("lost", "It says that a write succeeded, but the write did not happen"),
    RuleRow("partial", "A write is left half done"),
    RuleRow("other", "A count moves that the tool does not name"),
    RuleRow("race", "Two calls at once do not come to what they do in turn"),
    RuleRow("stray", "It asks an address that the file does not name"),
    # The model is told something untrue, or nothing.
    RuleRow("masked", "An upstream fails, and it answers as if all were well"),
    RuleRow("unflagged", "It says that it failed, in a result without isError"),
    RuleRow("untrue_class", "Its error's class misleads the caller about what happened"),
    RuleRow("silent", "It never answers"),
    RuleRow("hang", "It waits without end"),
    RuleRow("late", "It answers after the deadline"),
    RuleRow("disowned", "Its write was acknowledged, and it answers with a plain failure", "warn"),
    RuleRow("again", "Calling it again doubles its write", "warn"),
    RuleRow("unsettled", "`reconcile` cannot settle a write", "warn"),
    # It does not do as it is described.
    RuleRow("protocol", "It does not speak MCP as the specification says"),
    RuleRow("malformed", "Its answer is malformed, so clients refuse it"),
    RuleRow("output_schema", "Its result does not fit its own output schema"),
    RuleRow("example", "An example does not do as the file says"),
    RuleRow("retry", "A repeated call is not handled as the file says"),
    RuleRow("fault", "It does not hold up when an upstream fails"),
    RuleRow("fuzz", "Generated input breaks it"),
    RuleRow("schema", "A tool's listing is invalid, or hard to use"),
    RuleRow("change", "A tool has changed since the snapshot"),
    RuleRow("portability", "A model provider would refuse a tool"),
    RuleRow("contract", "A fake does not answer as the real service does"),
    RuleRow("selection", "A model does not choose the right tool"),
    RuleRow("interpretation", "A model misreads an answer"),
    RuleRow("end_to_end", "A model does not finish the task"),
    RuleRow("echo", "The body of an upstream's 5xx is in the reply", "warn"),
    # The tests themselves.
    RuleRow("upstream", "No example reaches an upstream that the file names"),
    RuleRow("known_failures", "An entry of [known_failures] is out of date"),
    RuleRow("gate", "What passed does not cover every tool"),
)
RULEBOOK = {row.name: row for row in _ROWS}


def broke(rule: str, verdict: Verdict) -> Verdict:
    """The verdict, with the name of its rule among the facts."""
    return replace(verdict, facts={**verdict.facts, "rule": RULEBOOK[rule].name})
