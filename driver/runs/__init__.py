"""What a run folder says happened. The runner, the views and `open_run` all read it through here.

`state` adds one stage's rows up, and `history` holds those states. `record` is the run itself: when
it began, what it was, and how it ended. `results` turns both into what callers get.
"""
