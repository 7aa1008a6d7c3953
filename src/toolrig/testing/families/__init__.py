"""The families of checks, in the order that they run.

Each is a module here with `async def checks(run: Run, tool: Tool) -> Iterable[Check]`.
"""

FAMILIES = ("example", "permission", "leak", "retry", "fault", "argument", "answer", "reuse")
