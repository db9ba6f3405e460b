"""The decisions and answers that depend on how long work runs and waits."""
