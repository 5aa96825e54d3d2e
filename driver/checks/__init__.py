"""The checks that say whether a turn has done its stage's work.

`base` says what a kind of check is, and `registry` lists those that a user can write: `command`,
`judge` and `function`. Every stage may also get `guards`, `expectations` and `approval`. `runner`
runs them in order, and journals their verdicts.
"""
