"""From an error's status and words to a failure kind. For failed turns only."""

import re

from engines.events import FailKind

# The first match wins: a narrow cause stands above the status that it arrives with.
_PHRASES = (
    (FailKind.REFUSED, r"content_filter|usage polic|cyber_policy|cybersecurity risk|flagged"),
    (FailKind.OUTPUT_LIMIT, r"max_output_tokens|output token maximum"),
    (
        FailKind.CONTEXT_OVERFLOW,
        r"prompt is too long|context window|context_length_exceeded|input_too_large",
    ),
    (FailKind.RATE_LIMITED, r"usage.limit|hit your .{0,20}limit"),
    (FailKind.BILLING, r"credit balance|quota exceeded|insufficient_quota|out of credits"),
    (
        FailKind.MODEL_UNAVAILABLE,
        r"model.{0,80}(not supported|does not exist|not.found|requires a newer)"
        r"|not support this model|issue with the selected model|unsupported model",
    ),
    (
        FailKind.SIGNED_OUT,
        r"not logged in|unauthorized|(invalid|incorrect) api key|missing environment variable"
        r"|(log|sign) ?in again|refresh token|run /login|authentication",
    ),
    (FailKind.RATE_LIMITED, r"rate.limit|too many requests"),
    (FailKind.OVERLOADED, r"overloaded|at capacity"),
)
_NETWORK = r"connection|disconnected|network|timed? ?out|high demand|error sending request"
_STATUSES = {
    401: FailKind.SIGNED_OUT,
    402: FailKind.BILLING,
    403: FailKind.SIGNED_OUT,
    404: FailKind.MODEL_UNAVAILABLE,
    408: FailKind.API_ERROR,
    413: FailKind.CONTEXT_OVERFLOW,
    429: FailKind.RATE_LIMITED,
    529: FailKind.OVERLOADED,
}


def kind_of_error(status: int | None, words: str) -> FailKind | None:
    words = words[:2000].lower()
    if status in _STATUSES:
        return _STATUSES[status]
    said = next((kind for kind, phrase in _PHRASES if re.search(phrase, words)), None)
    if status and status >= 500:
        return said if said is FailKind.OVERLOADED else FailKind.API_ERROR
    return said or (FailKind.API_ERROR if re.search(_NETWORK, words) else None)


def status_in(words: str) -> int | None:
    found = re.search(r'(?:status"?|API Error):? ?([45]\d\d)\b', words[:2000])
    return int(found[1]) if found else None
