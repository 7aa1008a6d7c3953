from toolrig.testing import Requirement

SOURCE = "docs/actions.md#results"

REQUIREMENTS = [
    Requirement(
        "toolrig:error:internal",
        SOURCE,
        "An exception or a wrong result is internal, with its cause only logged.",
    ),
    Requirement(
        "toolrig:result:changed-model",
        SOURCE,
        "A model that was changed after it was built, and no longer fits, is internal.",
    ),
    Requirement(
        "toolrig:result:own-names",
        SOURCE,
        "A model with serialize_by_alias=False is sent, and read, under its fields' own names.",
    ),
    Requirement(
        "toolrig:error:declared",
        SOURCE,
        "A declared error reaches the client as the same class, with its fields.",
    ),
    Requirement(
        "toolrig:result:undeclared-field",
        SOURCE,
        "A field that the type does not declare is nowhere in the reply.",
    ),
    Requirement(
        "toolrig:result:round-trip",
        SOURCE,
        "A typed client gets the value that the handler returned.",
    ),
    Requirement(
        "toolrig:result:content",
        SOURCE,
        "Text, images, audio and resources reach the client whole.",
    ),
]
