"""Finding the changes that `diff` is asked for.

What has ended has a stored patch. For work that is still going on, a snapshot is taken now, and its
patch is written to a scratch folder, so the run folder stays as it is.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from driver.record.changes import Changes
from driver.record.meta import read_meta
from driver.runs.history import RunHistory
from driver.store.folder import RunFolder
from driver.views import text
from driver.views.attempts import Attempt
from driver.views.runs import Ending, read_run
from driver.views.targets import Target
from driver.workspace.changes import describe, joined
from driver.workspace.tracker import Tracker, tracked_folder
from driver.workspace.trees import open_trees
from engines.request import ConfigError

Named = list[tuple[str, Changes]]


@contextmanager
def changes_of(target: Target) -> Iterator[Named]:
    """One for each job or stage that it names. Their patches last as long as the block does."""
    folder = RunFolder(Path(target.run.run_dir))
    if target.name is None and target.run.runs[1:]:  # other runs' work may be on other branches
        target = Target(read_run(folder, target.run.runs[-1].name))
    run = target.run
    stages = [
        stage for stage in target.stages if target.name != stage.ending.stage or not target.name
    ]
    wanted: list[tuple[str, RunFolder, Ending, list[Ending]]] = []
    if target.jobs:
        for job in target.jobs:
            wanted.append(
                (job.name, folder.job(job.name), job, run.stages_of_jobs.get(job.name, []))
            )
    elif target.name is None and run.runs:
        wanted.append(("the run", folder, run.runs[-1], run.stages))
    else:
        wanted += [(each.name, each.folder, each.ending, [each.ending]) for each in stages]
    with ExitStack() as stack:
        found = []
        for name, own, ending, its_stages in wanted:
            changes = ending.changes and ending.changes.record(
                (folder if target.jobs else own).run_dir
            )
            if ending.outcome in ("running", "stopped", "cut off"):
                labels = [stage.name for stage in its_stages if stage.cause != "earlier_stage"]
                changes = _so_far(stack.enter_context(own.only_read()), labels, run.attempts)
            found += [(name, changes)] if changes else []
        yield found or [_of_the_last(target, stack)]


def changes_of_a_stream(stream: Path) -> Named:
    """For a stream that is named by its path. Raises ConfigError."""
    changed = read_meta(stream).changed
    if changed is None:
        raise _none_recorded(str(stream))
    changes = changed.changes.record(Path())
    return [(str(stream), changes.model_copy(update={"patch": stream.with_suffix(".patch")}))]


def stat_lines(changes: Changes) -> list[str]:
    """A line for each file, and one for the sum."""
    lines = []
    for file in changes.files:
        counts = "" if file.added is None else f"  +{file.added:,} -{file.removed:,}"
        path = text.clean(file.path).replace("\n", "\\n")
        lines.append(f"{file.status:<8}  {path}{counts}")
    return [*lines, text.changed(changes)]


def _of_the_last(target: Target, stack: ExitStack) -> tuple[str, Changes]:
    """For lone turns, single attempts, and a stage whose parts are still at work."""
    for attempt in reversed(target.attempts):
        changes = attempt.changes and attempt.changes.record(Path())
        if attempt.state in ("running", "cut off") and not changes:
            folder = stack.enter_context(RunFolder(Path(attempt.stream).parents[2]).only_read())
            changes = _so_far(folder, [], [attempt])
        if changes:
            return attempt.name, changes
    raise _none_recorded(target.name or "the run")


def _so_far(folder: RunFolder, labels: list[str], attempts: list[Attempt]) -> Changes | None:
    """What these stages have changed, with the turn that has no row yet. None if unknown."""
    history = RunHistory(folder)
    states = [
        each.state for each in map(history.journal, labels) if len(labels) == 1 or not each.whole
    ]
    spans = [span for state in states for span in state.spans if span]
    places = [Path(state.identity.place.cwd) for state in states if state.identity]
    open_ones = [
        Path(attempt.stream)
        for attempt in attempts
        if attempt.state in ("running", "cut off") and not attempt.changes
        if Path(attempt.stream).parent == folder.streams and (attempt.label in labels or not labels)
    ]
    with suppress(OSError):
        repository = tracked_folder(places[0], folder, also_outside_git=True) if places else None
        for stream in open_ones[-1:]:
            tracking = read_meta(stream).tracking
            seen = tracking and Tracker.resumed(tracking, folder, stream).span_so_far()
            if seen:
                repository = seen[0]
                spans.append(seen[1])
        if repository and spans:
            with open_trees(repository, folder) as trees:
                return describe(trees, joined(trees, spans)).record(folder.run_dir)
    return None


def _none_recorded(name: str) -> ConfigError:
    return ConfigError(
        f"no changes are recorded for {name}. They are for a turn that can write, in a git "
        "repository or with track_changes"
    )
