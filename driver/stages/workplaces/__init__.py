"""Where a stage's files are: in the user's own folder, in a branch's checkout, or in a part's.

`base` says what the runner asks of a workplace at each moment, and the other files answer it.
"""
