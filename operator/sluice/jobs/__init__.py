"""One module per kind of work: its pod sets, and the writes that hold, start and stop it."""
