"""The labels that the driver makes for a stage's judge and parts.

A label names a journal, so each judge and part has one: `fix.judge`, `fix.part2`,
`fix.part2.judge`. A user may call a stage `release.merge` too. So a label alone never shows that it
is a part's: only its journal does, as `StageJournal.whole` says.
"""

JUDGE_SUFFIX = ".judge"

# The last word of each kind of part's label, before its number.
PART_WORDS = PART, CANDIDATE, CONFLICT, MERGE, CHOICE = (
    "part",
    "candidate",
    "conflict",
    "merge",
    "choice",
)
PART_LABEL = rf"\.({'|'.join(PART_WORDS)})\d*"
