"""Telling a real credential from an ordinary value that stands under a name such as `*_KEY`.

Masking a harmless value costs little, so masking goes by the name alone. Three things need more
care. A `.env` file is full of values such as `postgres`, which every transcript has too. Work that
holds a credential is sent back to the agent, which costs a turn. And a change to a credential
does not have a stage done again.
"""

import re

_SHORTEST = 8
_LONGEST_WORD = 13
# The name says that the value is about a secret, is public, or is another kind of key.
_HARMLESS_NAME = re.compile(
    r"(?i)(^|[_.-])(ID|NAME|USER|USERNAME|FILE|PATH|DIR|PREFIX|HEADER|TYPE|ALGORITHM|REGION|HOST"
    r"|MODEL|VERSION|SHA\d*|HASH|COMMIT|DIGEST|CHECKSUM|INTEGRITY|FINGERPRINT|BUCKET|KEYS?PACE)$"
    r"|PUBLIC|PUBLISHABLE|(ISSUE|PROJECT|CACHE|SORT|PRIMARY|PARTITION|GPG)[_.-]?KEY$"
)
_CREDENTIAL_NAME = re.compile(
    r"(?i)((API|ACCESS|SECRET|PRIVATE|AUTH|SIGNING|LICEN[CS]E)[_.-]?KEY|TOKEN|SECRET|PASSW(OR)?D"
    r"|CREDENTIALS?|ACCESS_KEY_ID|CUSTOM_HEADERS|[_-](PAT|PASS|PWD|AUTH|COOKIE|PASSPHRASE))$"
)
_MAYBE_A_CREDENTIAL_NAME = re.compile(r"(?i)KEY|TOKEN|SECRET|PASSW|CREDENTIAL")
_STOCK_WORDS = """
    a access add admin an anthropic api app auth bar change changeit changeme client database db
    debug default demo dev development disabled django docker dummy enabled enter example fake false
    foo for goes guest here in insecure insert is jwt key local localhost me minio minioadmin mock
    mongo my mysecret mysecretpassword mysql none not null openai pass passwd password placeholder
    please postgres postgresql prod production put rabbitmq redis replace root sample secret some
    staging super test testing the this to todo token true user value with your
"""
_STOCK = frozenset(_STOCK_WORDS.split())
_TO_BE_FILLED_IN = re.compile(r"(?i)<.*>|\$\{.*\}|\$[A-Z_]+|\{\{.*\}\}|.*(x{6}|\*{4}|\.{3})")
_PLACE = re.compile(r"\w+://.*|(~|\.\.?)?(/[a-z_.][\w.-]*)+/?|[\w./-]+\.(json|pem|key|crt|txt)")
_TICKET = re.compile(r"[A-Z][A-Z0-9]{1,9}-\d{1,7}")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{16,}")


def is_harmless_name(name: str) -> bool:
    """Such as `TOKEN_FILE`, `STRIPE_PUBLISHABLE_KEY` or `ISSUE_KEY`."""
    return bool(_HARMLESS_NAME.search(name))


def is_a_ticket(name: str, value: str) -> bool:
    """Such as `JIRA_KEY=WEB-12`."""
    return name.upper().endswith("KEY") and bool(_TICKET.fullmatch(value))


def is_credential(name: str, value: str) -> bool:
    """`API_KEY` always is one, `STRIPE_KEY` if its value looks random, and `CACHE_KEY` never."""
    if _CREDENTIAL_NAME.search(name):
        return True
    is_possible = _MAYBE_A_CREDENTIAL_NAME.search(name) and not is_harmless_name(name)
    return bool(is_possible) and looks_random(value)


def is_ordinary(value: str) -> bool:
    """Whether it is a stand-in such as `changeme` or `your-api-key`, a path or an address."""
    if _TO_BE_FILLED_IN.fullmatch(value) or _TICKET.fullmatch(value):
        return True
    if _PLACE.fullmatch(value):  # though a key in base64 can begin with a slash
        return not looks_random(value)
    words = re.findall(r"[^\W\d_]+", value.lower())
    digits = "".join(re.findall(r"\d", value))
    return bool(words) and _STOCK.issuperset(words) and "1234567890".startswith(digits)


def looks_random(value: str) -> bool:
    """Whether it has a long run of letters and digits, as keys have that a machine made."""
    runs = _LONG_RUN.findall(value)
    return any(len(re.findall(r"\d+", run)) >= 2 for run in runs)


def telling_parts(value: str) -> list[str]:
    """The lines of a secret that no one would write by chance. Each proves that it was copied."""
    lines = [line.strip() for line in value.splitlines()]
    tokens = [re.sub(r"^(Bearer|Basic|Token) ", "", line) for line in lines]
    return [token for token in tokens if _is_telling(token)]


def _is_telling(text: str) -> bool:
    if len(text) < _SHORTEST or text.startswith("-----") or is_ordinary(text):
        return False
    is_one_word = text.isdigit() or (text.isalpha() and text[1:].islower())
    return not is_one_word or len(text) > _LONGEST_WORD
