"""The running operator: watches, the mirror, reconcilers, webhooks and metrics."""
