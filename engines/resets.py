"""When a usage limit lifts, from the words of its message. The caller says what time it is."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SECONDS = {"ms": 0.001, "mil": 0.001, "d": 86400, "h": 3600, "m": 60, "s": 1}
_SPAN = r"(\d+(?:\.\d+)?)\s*(milliseconds?|ms|days?|hours?|min(?:ute)?s?|sec(?:ond)?s?|[dhms])"
_CLOCK = (
    r"(?i)\b(?:resets?|at)\s+(?:on\s+)?"
    rf"(?:(?P<month>{'|'.join(_MONTHS)})\w*\s+(?P<day>\d\d?)(?:st|nd|rd|th)?,?\s+"
    r"(?:(?P<year>\d{4}),?\s+)?(?:at\s+)?)?"
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d))?\s*(?P<half>[ap])m\b(?:\s*\((?P<zone>[\w/+-]+)\))?"
)
# Times are printed to the minute, so one that has only just passed does not mean tomorrow.
_JUST_PASSED = timedelta(minutes=2)


def reset_time(words: str, now: datetime | None) -> float | None:
    """Epoch seconds. `now` is in the child's zone; without it only an epoch can be read."""
    words = words[:2000]
    if epoch := re.search(r"\|(\d{10})(?:\d{3})?\b", words):
        return float(epoch[1])
    if now is None:
        return None
    try:
        if clock := re.search(_CLOCK, words):
            return _next_time(clock, now).timestamp()
    except (ValueError, KeyError, OSError):  # no such date, or no such zone
        return None
    if wait := re.search(rf"\bin\s+((?:{_SPAN}(?![a-z])[\s,]*(?:and\s+)?)+)", words.lower()):
        spans = re.findall(_SPAN, wait[1])
        seconds = sum(float(n) * _SECONDS.get(unit[:3], _SECONDS[unit[0]]) for n, unit in spans)
        return now.timestamp() + seconds if seconds < 366 * 86400 else None
    return None


def _next_time(clock: re.Match[str], now: datetime) -> datetime:
    if clock["zone"]:
        now = now.astimezone(ZoneInfo(clock["zone"]))
    hour = int(clock["hour"]) % 12 + (12 if clock["half"].lower() == "p" else 0)
    time = now.replace(hour=hour, minute=int(clock["minute"] or 0), second=0, microsecond=0)
    if not clock["month"]:
        return time if time > now - _JUST_PASSED else time + timedelta(days=1)
    month, day = _MONTHS.index(clock["month"].lower()) + 1, int(clock["day"])
    passed = (month, day) < (now.month, now.day)
    return time.replace(year=int(clock["year"] or now.year + passed), month=month, day=day)
