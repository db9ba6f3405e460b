"""Says why work waits and when it will start."""
