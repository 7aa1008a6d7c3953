"""Options, hooks and fixtures. pytest imports this in every project, so it loads nothing more."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from toolrig.testing.rig import Rig
    from toolrig.testing.sandbox import Sandbox, Upstream


SETTING = "toolrig_manifest"
FORMS = {"html": "a report, as one HTML file", "markdown": "a summary for a pull request"}
_SHORT_OPTIONS = ("--requirements", "--requirements-gate", "--requirements-grid")
_STRICT = pytest.StashKey[list["Sandbox"]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(SETTING, "The requirements manifest, as module:name.")
    group = parser.getgroup("toolrig")
    group.addoption(
        "--toolrig-allow-writes",
        action="store_true",
        help="Run writes, though a toolrig.toml is not sandboxed.",
    )
    group.addoption(
        "--toolrig-gate",
        action="store_true",
        help="Fail unless the checks and tests that passed cover every tool of each toolrig.toml.",
    )
    group.addoption(
        "--toolrig-rule",
        action="append",
        default=[],
        metavar="NAME=LEVEL",
        help="Set a rule of toolrig's checks to fail, warn or off.",
    )
    for form, what in FORMS.items():
        group.addoption(f"--toolrig-{form}", metavar="FILE", help=f"Write {what}.")
    group.addoption(
        "--toolrig-requirements",
        action="append",
        default=[],
        metavar="PREFIX",
        help="Run only the tests of requirements whose id starts so.",
    )
    group.addoption(
        "--toolrig-requirements-gate",
        action="store_true",
        help="Fail unless every requirement has a test that ran, on each of its transports.",
    )
    group.addoption(
        "--toolrig-requirements-grid", action="store_true", help="Print requirements by transport."
    )


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    parser: pytest.Parser, args: list[str]
) -> Generator[None, None, None]:
    """`--requirements` is short for ours only where the project has no option of that name."""
    yield
    short = [at for at, word in enumerate(args) if word.partition("=")[0] in _SHORT_OPTIONS]
    if short:
        unknown = parser.parse_known_and_unknown_args(args)[1]
        for at in (at for at in short if args[at] in unknown):
            args[at] = f"--toolrig-{args[at].removeprefix('--')}"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "verifies(*ids): the requirements that a test verifies.")
    if reference := config.getini(SETTING):
        from toolrig.testing.plugin.manifest_session import ManifestSession

        config.pluginmanager.register(ManifestSession(config, reference), ManifestSession.name)
    elif any(config.getoption(f"toolrig_requirements{each}") for each in ("", "_gate", "_grid")):
        raise pytest.UsageError(f'Name the manifest first: {SETTING} = "module:name".')
    if config.getoption("toolrig_gate"):
        from toolrig.testing.plugin.gate_session import GateSession

        config.pluginmanager.register(GateSession(config), GateSession.name)
    if any(config.getoption(f"toolrig_{form}") for form in FORMS):
        from toolrig.testing.plugin.report_session import ReportSession

        config.pluginmanager.register(ReportSession(config), "toolrig-report")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    named = file_path.suffix == ".toml" and parent.session.isinitpath(file_path)
    if file_path.name != "toolrig.toml" and not named:
        return None
    from toolrig.testing.plugin.items import ConfigFile

    return ConfigFile.from_parent(parent, path=file_path)


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    failed = terminalreporter.stats.get("failed", ())
    if failures := [each.toolrig_failure for each in failed if hasattr(each, "toolrig_failure")]:
        from toolrig.testing.plugin.items import summed_up

        terminalreporter.section("toolrig findings, most harmful first")
        for line in summed_up(failures):
            terminalreporter.line(line)


@pytest.fixture
def rig() -> Iterator[Callable[..., "Rig[Any]"]]:
    """`rig(target, **options)` gives a started Rig, which is closed after the test."""
    from toolrig.testing.rig import Rig

    with ExitStack() as started:
        yield lambda target, **options: started.enter_context(Rig(target, **options))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """What a sandbox saw fails the test itself. Left to the teardown, it would be an error."""
    __tracebackhide__ = True
    try:
        yield
    except Exception as failure:
        for each in item.stash.get(_STRICT, ()):
            try:
                each.verify()
            except AssertionError as problems:
                failure.add_note(str(problems))
        raise
    for each in item.stash.get(_STRICT, ()):
        each.verify()


@pytest.fixture
def sandbox(request: pytest.FixtureRequest) -> Iterator[Callable[..., "Sandbox"]]:
    """`sandbox(upstreams, **options)` gives an open Sandbox, which is checked after the test.

    In place of upstreams it takes a toolrig.toml. With neither, it uses the nearest one.
    """
    from toolrig.testing.engine.configured import configured_sandbox, nearest_config
    from toolrig.testing.sandbox import Sandbox

    def open_one(
        source: "Mapping[str, Upstream] | Path | str | None" = None, **options: Any
    ) -> Sandbox:
        if isinstance(source, Mapping):
            one = Sandbox(source, **options)
        else:
            here = request.path.parent
            path = nearest_config(here) if source is None else here / source
            one = configured_sandbox(path, **options)
        opened.enter_context(one)
        if options.get("strict", True):
            strict.append(one)
        return one

    strict: list[Sandbox] = []
    request.node.stash[_STRICT] = strict
    with ExitStack() as opened:
        yield open_one


@pytest.fixture
def transport_name() -> str:
    """The transport of this run of a test that is marked `verifies`."""
    raise pytest.UsageError(
        f'Mark this test with @pytest.mark.verifies("id"), and set {SETTING} = "module:name".'
    )


@pytest.fixture
def wire(request: pytest.FixtureRequest, transport_name: str) -> Callable[..., "Rig[Any]"]:
    """`with wire(server) as rig`, or `async with`: a Rig whose clients use this run's transport."""
    from toolrig.testing.plugin.manifest_session import ManifestSession
    from toolrig.testing.rig import Rig

    wiring = ManifestSession.of(request.config).manifest.transports[transport_name]
    return lambda target, **options: Rig(target, **{**wiring, **options})
