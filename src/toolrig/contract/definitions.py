"""Names and descriptions as they are derived from Python's, and the error for a bad definition."""

import inspect
import re


class DefinitionError(Exception):
    """Raised at start-up, never during a call. The message gives the fix."""


ACTION_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")
KEY_ARGUMENT = "idempotency_key"

_HEADING = "(?:Args|Arguments|Parameters|Params|Attributes)"
_INDENTED = r"(?:\n*[ \t].*\n)"
_ARGUMENT_SECTIONS = re.compile(
    rf"^{_HEADING}: *\n{_INDENTED}+"  # Google
    rf"|^{_HEADING} *\n-+ *\n(?:\n*\w[\w, ]*(?::.*\n{_INDENTED}*|\n{_INDENTED}+))+"  # NumPy
    rf"|^:(?:param|parameter|arg|argument|key|keyword|type) .*\n{_INDENTED}*",  # Sphinx
    re.MULTILINE,
)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The description, and each argument's, from a Google, NumPy or Sphinx docstring."""
    text = inspect.cleandoc(docstring)
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    arguments = {each.arg_name: each.description for each in parsed.params if each.description}
    if not arguments:
        return text, {}
    # The parser drops what it does not know, such as a closing warning. A model needs that too.
    rest = _ARGUMENT_SECTIONS.sub("", text + "\n").strip()
    return re.sub(r"\n{3,}", "\n\n", rest) or text, arguments
