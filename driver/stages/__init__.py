"""One stage: getting a checked result, or saying why there is none.

`model` is what a user writes, and `identity` what makes it the same stage as before. `state` folds
the journal's rows, `policy` reads that state, `rerun` decides what an earlier run leaves standing,
`ledger` holds what was spent, and `runner` does the I/O.
"""
