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
from sluice.state.queue_warnings import QueueWarning
from sluice.webhooks.defaulter import Defaulter
from sluice.webhooks.placeholder_eviction import PlaceholderEvictor

PROBE = "sluice.dev/probe"
PROBE_ANSWER = "Sluice's webhooks answer"

_MAX_BODY_BYTES = 256 * 2**20  # A conversion may carry a whole list.
_MOST_WARNINGS = 10  # The API server passes on about 4,000 characters of them.

# It changes the object of an AdmissionRequest, or raises ValueError to refuse it.
_AdmissionHandler = Callable[[Obj], Awaitable[None]]
_Warner = Callable[[Obj], list[QueueWarning]]


def application(defaulter: Defaulter, evictor: PlaceholderEvictor, warner: _Warner) -> web.Application:
    handlers: dict[str, _AdmissionHandler] = {
        "/mutate": defaulter.hold,
        "/mutate/check": partial(_check_held, defaulter.hold),
        "/tasks": defaulter.hold_task,
        "/tasks/check": partial(_check_held, defaulter.hold_task),
        "/children": defaulter.label_child,
        "/users": defaulter.record_user,
        "/scale": defaulter.check_scale,
        "/finalizer": _add_finalizer,
        "/reschedule": _use_default_scheduler,
        "/probe/mutate": _label_probe,
    }
    app = web.Application(client_max_size=_MAX_BODY_BYTES, middlewares=[_read_body])
    app.add_routes([web.post(path, partial(_mutate, handler)) for path, handler in handlers.items()])
    app.add_routes(
        [web.post("/validate", partial(_validate, warner)), web.post("/probe/validate", _refuse_probe)]
    )
    app.add_routes([web.post("/make-room", partial(_make_room, evictor)), web.post("/convert", _convert)])
    return app


@web.middleware
async def _read_body(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Keeps a request that the API server abandons half-way from being logged as an error."""
    try:
        await request.read()
    except ConnectionError:
        raise web.HTTPBadRequest(text="the request was cut short") from None
    return await handler(request)


async def _mutate(change: _AdmissionHandler, request: web.Request) -> web.Response:
    raw = await request.read()
    review = _review(raw)
    try:
        await change(review["request"])
    except ValueError as error:
        return _refuse(review, 422, str(error))
    except ApiError as error:
        return _refuse(review, 503, f"Sluice cannot tell whether this is queued work: {error}")
    return _allow(review, _json_patch(orjson.loads(raw)["request"]["object"], review["request"]["object"]))


async def _add_finalizer(request: Obj) -> None:
    """Protects a flavor or a ClusterQueue from deletion even before the controller has seen it."""
    finalizers = request["object"]["metadata"].setdefault("finalizers", [])
    if keys.IN_USE not in finalizers:
        finalizers.append(keys.IN_USE)


async def _check_held(hold: _AdmissionHandler, request: Obj) -> None:
    """Raises ValueError if the final object is queued work that has yet to be held."""
    held = copy.deepcopy(request)
    await hold(held)
    if held["object"]["spec"] != request["object"]["spec"]:
        raise ValueError(
            f"another mutating webhook queued or released this {request['kind']['kind']} after Sluice had seen it, "
            "so it would run without admission: give that webhook's configuration a name that sorts before "
            f"{keys.LAST_WEBHOOKS}"
        )


async def _use_default_scheduler(request: Obj) -> None:
    """This is for pods that name a scheduler which Sluice has replaced."""
    request["object"]["spec"]["schedulerName"] = "default-scheduler"


async def _make_room(evictor: PlaceholderEvictor, request: web.Request) -> web.Response:
    review = _review(await request.read())
    if not review["request"].get("dryRun"):
        await evictor.make_room(review["request"]["namespace"], review["request"]["object"])
    return _allow(review, [])


async def _validate(warner: _Warner, request: web.Request) -> web.Response:
    review = _review(await request.read())
    found = problems(review["request"]["object"], review["request"].get("oldObject"))
    if found:
        return _refuse(review, 422, "; ".join(found))
    obj = review["request"]["object"]
    # kubectl does not say which object of a file a warning is about.
    warnings = [f"{obj['kind']} {obj['metadata']['name']}: {problem}; {fix}" for problem, fix in warner(obj)]
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [
            f"and {len(warnings) - _MOST_WARNINGS} more, which `sluice doctor` lists"
        ]
    return _answer(review, {"allowed": True} | ({"warnings": warnings} if warnings else {}))


async def _convert(request: web.Request) -> web.Response:
    review = _review(await request.read())
    asked = review["request"]
    try:
        converted = []
        async for obj in time_sliced(asked["objects"]):
            # The API server keeps the original's managedFields, which are half of the reply's size.
            (obj.get("metadata") or {}).pop("managedFields", None)
            converted.append(convert(obj, asked["desiredAPIVersion"]))
    except ValueError as error:
        return _answer(review, {"result": {"status": "Failure", "message": str(error)}})
    return _answer(review, {"result": {"status": "Success"}, "convertedObjects": converted})


async def _label_probe(request: Obj) -> None:
    labels = request["object"]["metadata"]["labels"]
    labels[f"{PROBE}d"] = labels[PROBE]


async def _refuse_probe(request: web.Request) -> web.Response:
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
    encoded = {"patchType": "JSONPatch", "patch": base64.b64encode(orjson.dumps(patch)).decode()}
    return _answer(review, {"allowed": True} | (encoded if patch else {}))


def _refuse(review: Obj, code: int, message: str) -> web.Response:
    return _answer(review, {"allowed": False, "status": {"code": code, "message": message}})


def _answer(review: Obj, response: Obj) -> web.Response:
    response = {"uid": review["request"]["uid"], **response}
    body = {"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}
    return web.Response(body=orjson.dumps(body), content_type="application/json")
