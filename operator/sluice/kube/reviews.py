"""Asks the API server who someone is, and what they may do."""

from collections import OrderedDict

import orjson

from sluice.api.base import Obj
from sluice.api.resources import Resource
from sluice.clock import REAL_CLOCK, Clock
from sluice.kube.client import Client, if_allowed

_TOKENS = Resource("authentication.k8s.io", "v1", "TokenReview", "tokenreviews", False)
_ACCESS = Resource("authorization.k8s.io", "v1", "SubjectAccessReview", "subjectaccessreviews", False)
_OWN_ACCESS = Resource(_ACCESS.group, "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False)
_OWN_RULES = Resource(_ACCESS.group, "v1", "SelfSubjectRulesReview", "selfsubjectrulesreviews", False)
_CACHE_SECONDS, _CACHE_SIZE = 60.0, 16_384


def action(verb: str, resource: Resource, subresource: str = "", namespace: str = "", name: str = "") -> Obj:
    where = {"group": resource.group, "resource": resource.plural, "subresource": subresource}
    return {"resourceAttributes": {"verb": verb, **where, "namespace": namespace, "name": name}}


async def may_list(client: Client, resource: Resource, namespace: str = "") -> bool:
    """Whether the client itself may. One that is not even allowed to ask is left to try."""
    review = await if_allowed(client.create(_OWN_ACCESS, {"spec": action("list", resource, "", namespace)}))
    return review is None or bool(review["status"].get("allowed"))


async def own_rules(client: Client, namespace: str) -> list[bytes]:
    """Returns the client's RBAC rules in a namespace, in a form that is only good for noticing a change."""
    review = await if_allowed(client.create(_OWN_RULES, {"spec": {"namespace": namespace}}))
    return sorted(map(orjson.dumps, (review and review["status"].get("resourceRules")) or ()))


class Reviews:
    """Sends TokenReviews and SubjectAccessReviews. Its methods raise ApiError."""

    def __init__(self, client: Client, clock: Clock = REAL_CLOCK) -> None:
        self._client, self._clock = client, clock
        self._cache: OrderedDict[bytes, tuple[float, Obj | None]] = OrderedDict()

    async def bearer(self, token: str) -> Obj | None:
        """Returns the UserInfo of a bearer token, or None if the cluster does not accept it."""
        status = await self._review(_TOKENS, {"token": token}, "authenticated")
        return status["user"] if status else None

    async def allows(self, user: Obj, attributes: Obj, *, denial_seconds: float = 0.0) -> bool:
        """`user` is a UserInfo, and `attributes` the rest of a SubjectAccessReview's spec.

        A denial is cached for `denial_seconds`. Without those, a new grant works at once.
        """
        subject = {"user": user.get("username"), **{k: user.get(k) for k in ("uid", "groups", "extra")}}
        return await self._review(_ACCESS, subject | attributes, "allowed", denial_seconds) is not None

    async def _review(
        self, resource: Resource, spec: Obj, verdict: str, denial_seconds: float = 0.0
    ) -> Obj | None:
        key, now = orjson.dumps(spec), self._clock.monotonic()
        if (known := self._cache.get(key)) and now < known[0] and (known[1] or denial_seconds):
            return known[1]
        status: Obj = (await self._client.create(resource, {"spec": spec})).get("status", {})
        granted = status if status.get(verdict) else None
        self._cache.pop(key, None)
        if granted or denial_seconds:
            self._cache[key] = now + (_CACHE_SECONDS if granted else denial_seconds), granted
        if len(self._cache) > _CACHE_SIZE:
            self._cache.popitem(last=False)
        return granted
