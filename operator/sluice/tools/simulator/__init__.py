"""`sluice simulate`, which runs the real scheduler over a trace of jobs in virtual time.

Read in the order of the data: `inputs.py` loads the files, `scenario.py` sets up one configuration, `run.py` plays it,
`results.py` works out the figures, and `summary.py` and `page.py` show them.
"""
