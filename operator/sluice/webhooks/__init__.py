"""What the API server checks and changes before it stores an object: webhooks, and admission policies.

Every replica serves the webhooks. Read defaulter.py first, where a pod is gated. manifests.py says which requests
reach which route of server.py, and policies.py has the rules that hold even while Sluice is down.
"""
