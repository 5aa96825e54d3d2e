"""Tests that cannot be bent: what a command check proves, beyond its exit code.

An agent can make a test command pass by changing the tests. So the command also runs on the code as
it was (the *baseline*), and on the new code with *the tests as they were*. Where its runner gives a
report, the runs are compared test by test.
"""
