"""What administrators run against a cluster: taking over from Kueue, checking an installation, and leaving."""
