"""One stage: getting a checked result, or saying why there is none.

`model` is what a user writes, `kinds/` what each kind of stage does, and `identity` what makes it
the same stage as before. `rerun` decides what an earlier run leaves standing, `policy` picks the
next step, `runner` takes it, and only `gate` says `passed`.
"""
