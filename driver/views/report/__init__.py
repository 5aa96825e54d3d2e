"""`turn-driver report`: a run as one HTML page, on which a person reviews the work.

Start at `page.py`. It puts together `jobs.py` (what is said of each job), `groups.py` (which jobs
go together), `diffs.py` and `transcripts.py`. The words and the layout are in `page.html`.
"""
