"""The webhooks' HTTP routes."""

import base64
import copy
from collections.abc import Awaitable, Callable
from functools import partial

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.conversion import convert
from sluice.api.validation import problems
from sluice.kube.client import ApiError
from sluice.kube.time_slices import time_sliced
from sluice.webhooks.defaulter import Defaulter
from sluice.webhooks.placeholder_eviction import PlaceholderEvictor

PROBE = "sluice.dev/probe"
PROBE_ANSWER = "Sluice's webhooks answer"

_LARGEST_BODY = 256 * 2**20  # a conversion may carry a whole list


def application(holding: Defaulter, giving_way: PlaceholderEvictor) -> web.Application:
    async def make_room(request: web.Request) -> web.Response:
        review = _review(await request.read())
        asked = review["request"]
        if not asked.get("dryRun"):
            await giving_way.make_room(asked["namespace"], asked["object"])
        return _allow(review, [])

    app = web.Application(client_max_size=_LARGEST_BODY, middlewares=[_unless_abandoned])
    app.add_routes(
        [
            web.post("/mutate", partial(_mutate, holding.hold)),
            web.post("/children", partial(_mutate, holding.claim)),
            web.post("/scale", partial(_mutate, holding.check_scale)),
            web.post("/tasks", partial(_mutate, holding.hold_task)),
            web.post("/finalizer", partial(_mutate, _add_finalizer)),
            web.post("/mutate/check", partial(_mutate, partial(_check_held, holding.hold))),
            web.post("/tasks/check", partial(_mutate, partial(_check_held, holding.hold_task))),
            web.post("/reschedule", _reschedule),
            web.post("/validate", _validate),
            web.post("/make-room", make_room),
            web.post("/convert", _convert),
            web.post("/probe/mutate", _probe_mutation),
            web.post("/probe/validate", _probe_validation),
        ]
    )
    return app


@web.middleware
async def _unless_abandoned(request: web.Request, handler: Handler) -> web.StreamResponse:
    """An API server that goes away in the middle of a request is no fault of ours."""
    try:
        await request.read()
    except ConnectionError:
        raise web.HTTPBadRequest(text="the request was cut short") from None
    return await handler(request)


async def _mutate(change: Callable[[Obj], Awaitable[None]], request: web.Request) -> web.Response:
    raw = await request.read()
    review = _review(raw)
    try:
        await change(review["request"])
    except ValueError as error:
        return _refuse(review, 422, str(error))
    except ApiError as error:
        return _refuse(review, 503, f"Sluice cannot tell whether this is queued work: {error}")
    return _allow(review, _json_patch(orjson.loads(raw)["request"]["object"], review["request"]["object"]))


async def _add_finalizer(asked: Obj) -> None:
    """Without it, a flavor or ClusterQueue could be deleted while in use, until the controller has seen it."""
    finalizers = asked["object"]["metadata"].setdefault("finalizers", [])
    if keys.IN_USE not in finalizers:
        finalizers.append(keys.IN_USE)


async def _check_held(hold: Callable[[Obj], Awaitable[None]], request: Obj) -> None:
    """Raises ValueError if the final object is queued work that has yet to be held."""
    held = copy.deepcopy(request)
    await hold(held)
    if held["object"]["spec"] != request["object"]["spec"]:
        raise ValueError(
            f"another mutating webhook queued or released this {request['kind']['kind']} after Sluice had seen it, "
            "so it would run without admission: give that webhook's configuration a name that sorts before "
            f"{keys.LAST_WEBHOOKS}"
        )


async def _reschedule(request: web.Request) -> web.Response:
    """For pods that name a scheduler which Sluice has replaced."""
    patch = [{"op": "add", "path": "/spec/schedulerName", "value": "default-scheduler"}]
    return _allow(_review(await request.read()), patch)


async def _validate(request: web.Request) -> web.Response:
    review = _review(await request.read())
    found = problems(review["request"]["object"], review["request"].get("oldObject"))
    return _refuse(review, 422, "; ".join(found)) if found else _allow(review, [])


async def _convert(request: web.Request) -> web.Response:
    review = _review(await request.read())
    asked = review["request"]
    try:
        converted = []
        async for obj in time_sliced(asked["objects"]):
            # The API server keeps the original's metadata, but for labels and annotations. These are half of it.
            (obj.get("metadata") or {}).pop("managedFields", None)
            converted.append(convert(obj, asked["desiredAPIVersion"]))
    except ValueError as error:
        return _answer(review, {"result": {"status": "Failure", "message": str(error)}})
    return _answer(review, {"result": {"status": "Success"}, "convertedObjects": converted})


async def _probe_mutation(request: web.Request) -> web.Response:
    review = _review(await request.read())
    labels = review["request"]["object"]["metadata"]["labels"]
    return _allow(
        review, [{"op": "add", "path": "/metadata/labels", "value": labels | {f"{PROBE}d": labels[PROBE]}}]
    )


async def _probe_validation(request: web.Request) -> web.Response:
    return _refuse(_review(await request.read()), 422, PROBE_ANSWER)


def _review(raw: bytes) -> Obj:
    try:
        review: Obj = orjson.loads(raw)
        review["request"]["uid"]
    except (ValueError, KeyError, TypeError):
        raise web.HTTPBadRequest(text="not a review from the API server") from None
    return review


def _json_patch(old: Obj, new: Obj, path: str = "") -> list[Obj]:
    patch: list[Obj] = [{"op": "remove", "path": _pointer(path, key)} for key in old if key not in new]
    for key, value in new.items():
        if (before := old.get(key)) != value:
            if isinstance(before, dict) and isinstance(value, dict):
                patch += _json_patch(before, value, _pointer(path, key))
            else:
                patch.append({"op": "add", "path": _pointer(path, key), "value": value})
    return patch


def _pointer(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"


def _allow(review: Obj, patch: list[Obj]) -> web.Response:
    encoded = (
        {"patchType": "JSONPatch", "patch": base64.b64encode(orjson.dumps(patch)).decode()} if patch else {}
    )
    return _answer(review, {"allowed": True, **encoded})


def _refuse(review: Obj, code: int, message: str) -> web.Response:
    return _answer(review, {"allowed": False, "status": {"code": code, "message": message}})


def _answer(review: Obj, response: Obj) -> web.Response:
    body = {
        "apiVersion": review["apiVersion"],
        "kind": review["kind"],
        "response": {"uid": review["request"]["uid"], **response},
    }
    return web.Response(body=orjson.dumps(body), content_type="application/json")
