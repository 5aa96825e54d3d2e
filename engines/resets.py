"""When a usage limit lifts, from the words of its message. The caller says what time it is.

The vendors write that moment in four ways: as an epoch after a bar, as a date in UTC, as a time on
the child's own clock, or as a span from now.
"""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_SECONDS = {"ms": 0.001, "mil": 0.001, "d": 86400, "h": 3600, "m": 60, "s": 1}
_LONGEST_SPAN_S = 366 * 86400

_EPOCH = r"\|(\d{10})(?:\d{3})?\b"
_UTC_DATE = r"\b(\d{4}-\d\d-\d\d)(?: at |[ T])(\d\d:\d\d(?::\d\d)?) ?(?:UTC|Z)\b"
_SPAN = r"(\d+(?:\.\d+)?)\s*(milliseconds?|ms|days?|hours?|min(?:ute)?s?|sec(?:ond)?s?|[dhms])"
_SPANS = rf"\bin\s+((?:{_SPAN}(?![a-z])[\s,]*(?:and\s+)?)+)"
_CLOCK = (
    r"(?i)\b(?:resets?|at)\s+(?:on\s+)?"
    rf"(?:(?P<weekday>{'|'.join(_WEEKDAYS)})[a-z]*,?\s+(?:at\s+)?)?"
    rf"(?:(?P<month>{'|'.join(_MONTHS)})\w*\s+(?P<day>\d\d?)(?:st|nd|rd|th)?,?\s+"
    r"(?:(?P<year>\d{4}),?\s+)?(?:at\s+)?)?"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d))?\s*(?P<half>[ap])m\b(?:\s*\((?P<zone>[\w/+-]+)\))?"
)
# Times are printed to the minute, so one that has only just passed does not mean tomorrow.
_JUST_PASSED = timedelta(minutes=2)


def names_a_reset(words: str) -> bool:
    """Whether the message says when it will be over."""
    return any(re.search(form, words[:2000]) for form in (_EPOCH, _UTC_DATE, _CLOCK))


def reset_time(words: str, now: datetime | None) -> float | None:
    """Epoch seconds. `now` is in the child's zone; without it only a whole date can be read."""
    words = words[:2000]
    try:
        return _absolute(words) or _on_the_clock(words, now) or _after_a_span(words, now)
    except (ValueError, KeyError, OSError):  # no such date, or no such zone
        return None


def reset_in_a_saved_row(words: str, timestamp: object) -> float | None:
    """As `reset_time`, from the row's own time. That does not say what zone the CLI was in."""
    clock = re.search(_CLOCK, words[:2000])
    try:
        written_at = datetime.fromisoformat(str(timestamp))
    except ValueError:
        return reset_time(words, None)
    is_known = written_at.tzinfo is not None and (clock is None or clock["zone"])
    return reset_time(words, written_at if is_known else None)


def with_readable_times(words: str) -> str:
    """The message with a date in place of each reset that it gives as an epoch."""

    def as_a_date(epoch: re.Match[str]) -> str:
        return f" (resets {datetime.fromtimestamp(int(epoch[1]), UTC):%Y-%m-%d %H:%M:%S} UTC)"

    return re.sub(_EPOCH, as_a_date, words)


def _absolute(words: str) -> float | None:
    epoch = re.search(_EPOCH, words)
    if epoch:
        return float(epoch[1])
    date = re.search(_UTC_DATE, words)
    if date:
        return datetime.fromisoformat(f"{date[1]}T{date[2]}+00:00").timestamp()
    return None


def _on_the_clock(words: str, now: datetime | None) -> float | None:
    clock = re.search(_CLOCK, words)
    if clock is None:
        return None
    if now is None:
        if not (clock["year"] and clock["zone"]):
            return None
        now = datetime(int(clock["year"]), 1, 2, tzinfo=UTC)  # the message says all the rest
    return _next_time(clock, now).timestamp()


def _after_a_span(words: str, now: datetime | None) -> float | None:
    spans = re.search(_SPANS, words.lower())
    if spans is None or now is None:
        return None
    seconds = 0.0
    for number, unit in re.findall(_SPAN, spans[1]):
        seconds += float(number) * _SECONDS.get(unit[:3], _SECONDS[unit[0]])
    return now.timestamp() + seconds if seconds < _LONGEST_SPAN_S else None


def _next_time(clock: re.Match[str], now: datetime) -> datetime:
    if clock["zone"]:
        now = now.astimezone(ZoneInfo(clock["zone"]))
    hour = int(clock["hour"]) % 12
    if clock["half"].lower() == "p":
        hour += 12
    time = now.replace(hour=hour, minute=int(clock["minute"] or 0), second=0, microsecond=0)
    if clock["month"]:
        month = _MONTHS.index(clock["month"].lower()) + 1
        day = int(clock["day"])
        next_such_year = now.year + 1 if (month, day) < (now.month, now.day) else now.year
        return time.replace(year=int(clock["year"] or next_such_year), month=month, day=day)
    period = timedelta(days=1)
    if clock["weekday"]:
        days_ahead = (_WEEKDAYS.index(clock["weekday"].lower()) - now.weekday()) % 7
        time += timedelta(days=days_ahead)
        period = timedelta(weeks=1)
    return time if time > now - _JUST_PASSED else time + period
