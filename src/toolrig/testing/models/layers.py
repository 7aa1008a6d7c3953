"""The two layers, each as a way from a running target and a model to checks."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from toolrig.testing.config import Config
from toolrig.testing.config.source import Source
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.runner import Check
from toolrig.testing.models.case_setup import cast, views_of
from toolrig.testing.models.grading import end_to_end_scores, selection_scores
from toolrig.testing.models.model import Model
from toolrig.testing.models.scenarios import scenario_checks, scenario_mistakes
from toolrig.testing.models.selection import selection_checks
from toolrig.testing.results import CannotRun, Result


@dataclass(frozen=True)
class Layer:
    #: As in the name of its recording.
    name: str
    #: Its tables in toolrig.toml, which are the families of its checks too.
    families: tuple[str, ...]
    #: Mistakes in the cases are reported against the source.
    checks: Callable[[Run, Model, Source], Awaitable[list[Check]]]
    scores: Callable[[Sequence[Result]], Any]
    executes: bool

    def has_cases(self, config: Config) -> bool:
        return any(getattr(config, family) for family in self.families)

    def prepared(self, config: Config, runs: int | None) -> Config:
        if not self.has_cases(config):
            tables = " or ".join(f"[[{family}]]" for family in self.families)
            raise CannotRun(f"{config.source.file} has no {tables} cases.")
        settings = config.model.model_copy(update={"runs": runs or config.model.runs})
        # Reading an effect may call a tool.
        effects = config.effects if self.executes else {}
        return config.model_copy(update={"model": settings, "effects": effects})


async def _selection(run: Run, model: Model, source: Source) -> list[Check]:
    config = run.config
    parts, mistakes = cast("selection", config.selection, await views_of(run))
    source.refuse(mistakes)
    return selection_checks(parts, model, config.model)


async def _end_to_end(run: Run, model: Model, source: Source) -> list[Check]:
    config, views = run.config, await views_of(run)
    checks, mistakes = [], []
    for family in END_TO_END.families:
        cases = getattr(config, family)
        parts, found = cast(family, cases, views)
        mistakes += [*found, *scenario_mistakes(family, cases, run)]
        checks += scenario_checks(parts, run, model, config.model)
    source.refuse(mistakes)
    return checks


SELECTION = Layer("selection", ("selection",), _selection, selection_scores, executes=False)
END_TO_END = Layer(
    "end-to-end", ("interpretation", "end_to_end"), _end_to_end, end_to_end_scores, executes=True
)
