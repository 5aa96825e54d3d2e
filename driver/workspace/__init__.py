"""The work itself: what changed in the files, and the private checkout in which it can be done.

`git` runs the program, and `repository` finds out what the user's git knows of a folder. `trees`
keeps a folder's states under `_driver/`, `snapshot` takes one, `changes` compares two, and
`restore` goes back to one. `tracker` does that around a turn.

`checkout` makes the private checkout, and `supplies` gives it the ignored files that it needs.
`commits` finishes its commits, and `branch` delivers them. `copy` makes a check's throwaway copy.

Everything here blocks, and raises OSError, of which GitError is one.
"""
