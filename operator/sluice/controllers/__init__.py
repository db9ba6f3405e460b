"""The running operator: watches, the store, reconcilers, webhooks and metrics."""
