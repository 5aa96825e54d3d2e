"""More work on a branch that a run has delivered.

A follow-up is an ordinary pipeline, which `plan.py` makes from the stored run. It is a run of its
own in the same folder, so it is checked, continued and shown like any other.
"""
