"""Serves the metrics only to callers whose token Kubernetes authorizes to get /metrics."""

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from sluice.kube.client import ApiError
from sluice.kube.reviews import Reviews

_READING = {"nonResourceAttributes": {"verb": "get", "path": "/metrics"}}
_LONGEST_TOKEN = 16_384


def authorized(reviews: Reviews) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        plausible = scheme.lower() == "bearer" and 0 < len(token) <= _LONGEST_TOKEN and token.isascii()
        try:
            user = await reviews.bearer(token) if plausible else None
            if user is None:
                text = "send a token that this cluster accepts"
                raise web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": "Bearer"})
            if not await reviews.allows(user, _READING):
                raise web.HTTPForbidden(text="bind the ClusterRole sluice-metrics-reader to this account")
        except ApiError as error:
            raise web.HTTPServiceUnavailable(text="the API server cannot check the token just now") from error
        return await handler(request)

    return check
