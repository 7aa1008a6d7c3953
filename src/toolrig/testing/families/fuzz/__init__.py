"""Generated input. What is valid never crashes a tool, and what is invalid is refused."""

import os
from collections.abc import Iterable
from functools import partial
from importlib.util import find_spec

from platformdirs import user_cache_path

from toolrig.testing.engine.run import Run
from toolrig.testing.engine.runner import Check
from toolrig.testing.engine.tools import ToolUnderTest
from toolrig.testing.families.fuzz.invalid import mutations, refuses
from toolrig.testing.results import CannotRun


async def checks(run: Run, tool: ToolUnderTest) -> Iterable[Check]:
    if not (find_spec("hypothesis") and find_spec("schemathesis")):
        raise CannotRun("--fuzz needs its extra: pip install 'toolrig[fuzz]'")
    # Or Hypothesis would leave a .hypothesis folder in the user's project.
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(user_cache_path("toolrig")))
    from toolrig.testing.families.fuzz.valid import survives

    if not tool.listing or tool.actor in tool.denied:
        return []
    judge = partial(survives, run, tool)
    found = [Check(f"fuzz:{tool.name}:valid", tool.name, judge, {"seed": run.fuzz_seed})]
    for kind, cases in mutations(tool).items():
        found.append(
            Check(f"fuzz:{tool.name}:{kind}", tool.name, partial(refuses, run, tool, kind, cases))
        )
    return found
