"""What the stages of one run do about the files, in place or on a branch.

`base` says what the runner asks at each moment. `in_place` and `on_branch` answer it.
"""
