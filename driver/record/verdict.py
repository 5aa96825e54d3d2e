"""Whether a turn failed, and why. The exit code never decides.

There are three witnesses, in this order: the driver, if it stopped the turn; the request, whose
terms the stream may show to be broken; and the CLI's own last result.
"""

from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from driver.record.fold import Fold
from driver.record.meta import Footer, Header, Meta
from driver.record.result import Failure
from engines.contract import Engine
from engines.events import FailKind, Result
from engines.resets import reset_time, with_readable_times

_STDERR_CHARS = 400


def ending_of(fold: Fold, footer: Footer | None) -> Result | None:
    """The result that ends the turn. Our own interrupt of a finished turn is not one."""
    if footer and footer.killed and footer.stop is None:
        return fold.before_interrupt if not fold.went_on else None
    return None if fold.went_on else fold.last_final


def broken_terms(fold: Fold, header: Header, engine: Engine) -> Failure | None:
    """What the request rules out. A live turn is stopped as soon as one shows."""
    down = [name for name in fold.servers_down if name in header.required_servers]
    if down:
        return _failure(FailKind.CANNOT_START, f"MCP server {', '.join(down)} did not start")
    if fold.grant_replaced and header.request.get("confine"):
        why = f"confine: a policy replaced the grant: {fold.grant_replaced}"
        return _failure(FailKind.CANNOT_START, why)
    expected = header.request.get("resume") or fold.session_ref
    for ref in (fold.session_ref, fold.other_session):
        if ref and ref != expected:
            return _changed_session(expected, ref)
    if header.request.get("allow_model_swap"):
        return None
    swap = fold.swap
    if swap:
        kind = FailKind.REFUSED if swap.for_policy else FailKind.MODEL_MISMATCH
        return _failure(kind, f"{swap.from_model} was swapped for {swap.to_model} ({swap.cause})")
    wanted = header.model and engine.family(header.model_behind or header.model)
    if wanted:
        for model in fold.models:
            if engine.family(model) not in (wanted, None):
                return _failure(FailKind.MODEL_MISMATCH, f"asked for {header.model}, got {model}")
    return None


def verdict(fold: Fold, meta: Meta, engine: Engine, stderr: str) -> Failure | None:
    """None for a success. Where several failures apply, the one tested first here is given."""
    footer, header = meta.footer, meta.header
    if meta.waits_on:  # whatever the CLI then made of being stopped, or if the driver died first
        return _failure(FailKind(meta.waits_on.ruling), meta.waits_on.call)
    if footer and footer.stop:
        return _failure(footer.stop, footer.stop_detail or "")
    ending = ending_of(fold, footer)
    broken = broken_terms(fold, header, engine) if header else None
    if not header and fold.other_session:
        broken = _changed_session(fold.session_ref, fold.other_session)
        broken.detail += "; the file may hold two runs, of which the first has no ending"
    if broken and not (ending and _says_more(ending, broken)):
        return broken
    if ending is None:
        return _no_ending(fold, footer, engine, stderr.strip()[-_STDERR_CHARS:])
    if ending.fail is None:
        return None
    kind = meta.facts.fail or ending.fail
    detail = ending.error or ending.terminal_reason or ending.stop_reason or ending.subtype or ""
    readable = header is None or header.readable_times
    failure = _failure(kind, with_readable_times(detail) if readable else detail)
    if kind is FailKind.RATE_LIMITED:
        given = ending.resets_at or meta.facts.resets_at
        failure.resets_at = given or reset_time(detail, _ended(meta))
        if ending.limit:
            failure.scope, failure.model = ending.limit.scope, ending.limit.model
    return failure


def _failure(kind: FailKind, detail: str) -> Failure:
    return Failure(kind=kind, detail=detail)


def _changed_session(expected: str | None, got: str) -> Failure:
    return _failure(FailKind.SESSION_LOST, f"expected session {expected}, but the CLI named {got}")


def _says_more(ending: Result, broken: Failure) -> bool:
    """The CLI's own words are better for the same failure, and a refusal explains a swap."""
    refused_swap = ending.fail is FailKind.REFUSED and broken.kind is FailKind.MODEL_MISMATCH
    return ending.fail is broken.kind or refused_swap


def _no_ending(fold: Fold, footer: Footer | None, engine: Engine, stderr: str) -> Failure:
    if footer is None:
        return _failure(FailKind.NO_RESULT, "the stream ends without a result")
    if footer.cut_off:
        return _failure(FailKind.NO_RESULT, "cut off: its driver died before the turn ended")
    began = fold.starts or fold.session_ref or fold.streamed or fold.models or fold.went_on
    could_not_start = not began and (footer.code or 0) > 0
    kind = FailKind.CANNOT_START if could_not_start else FailKind.NO_RESULT
    detail = f"exited with code {footer.code} and no result"
    return _failure(
        engine.kind_of_stderr(stderr) or kind, f"{detail}: {stderr}" if stderr else detail
    )


def _ended(meta: Meta) -> datetime | None:
    if not meta.header or not meta.footer or meta.footer.wall_s is None:
        return None
    zone: tzinfo
    try:
        named = meta.header.zone
        zone = ZoneInfo(named) if isinstance(named, str) else timezone(timedelta(seconds=named))
    except (KeyError, ValueError, OSError):
        zone = UTC
    return datetime.fromtimestamp(meta.header.started_at + meta.footer.wall_s, zone)
