"""What comes after a branch: pushing it, its pull request, and what CI and reviewers said of it.

Whatever reaches the network is async, so that it can be cancelled. It runs `git` or `gh` under the
supervisor, and so has a deadline and leaves no process behind.
"""
