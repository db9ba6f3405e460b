"""The cluster at a glance, for `sluice tree` and the dashboard."""
