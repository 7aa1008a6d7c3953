from toolrig.testing import Requirement

SOURCE = "docs/actions.md#input"

REQUIREMENTS = [
    Requirement(
        "toolrig:error:invalid_input",
        SOURCE,
        "Bad input is refused, with every issue and its path.",
    ),
    Requirement(
        "toolrig:input:unknown-field",
        SOURCE,
        "An unknown field is refused at any depth, with the nearest name.",
    ),
    Requirement(
        "toolrig:input:strict", SOURCE, "A value of the wrong type is refused, and never converted."
    ),
    Requirement(
        "toolrig:input:repair",
        SOURCE,
        "JSON sent as text, 5.0 and a needless null are repaired. Text stays.",
    ),
    Requirement("toolrig:input:any-name", SOURCE, "A parameter may have any name."),
    Requirement(
        "toolrig:input:stand-in",
        SOURCE,
        "A parameter is taken under its own name, or under the one that models are shown.",
    ),
    Requirement(
        "toolrig:input:limits",
        SOURCE,
        "Input that is too large or too deep is refused, and the server goes on.",
    ),
]
