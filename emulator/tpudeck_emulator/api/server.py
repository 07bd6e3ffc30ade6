"""The HTTP server: one call from its token to its reply, with faults and the traffic record."""

import inspect
import json
import logging
import re
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from aiohttp import web

from tpudeck_emulator.api import access, bodies
from tpudeck_emulator.api.routing import Raw, Request
from tpudeck_emulator.api.services import COMPUTE, TPU, Service, service_at
from tpudeck_emulator.api.unfamiliar import make_unfamiliar
from tpudeck_emulator.cloud import refusals, status
from tpudeck_emulator.cloud.buckets import NotModified
from tpudeck_emulator.cloud.cloud import Cloud
from tpudeck_emulator.cloud.compute import errors as compute_errors
from tpudeck_emulator.cloud.status import ApiError, Code, Json, ReasonError

_QUOTA_PROJECT = "X-Goog-User-Project"


async def serve_api(cloud: Cloud, token: str, traffic: Path | None) -> None:
    """Serve every API on the machine's one loopback port."""
    application = web.Application()
    application.router.add_route("*", "/{path:.*}", _Api(cloud, token, traffic).answer)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.SockSite(runner, cloud.machine.api_socket).start()


class _Api:
    def __init__(self, cloud: Cloud, token: str, traffic: Path | None) -> None:
        self._cloud, self._token = cloud, token
        self._traffic = traffic.open("a", buffering=1) if traffic else None

    async def answer(self, request: web.Request) -> web.Response:
        arrived, service = time.time(), service_at(request.path)
        header = request.headers.get("Authorization", "")
        if request.path.endswith("/tokeninfo") and (token := request.query.get("access_token")):
            header = f"Bearer {token}"
        caller = access.identify(self._cloud, self._token, header)
        body = None
        try:
            body, media = await bodies.read(request)
            known = access.authenticate(caller, header)
            reply = await self._call(service, request, known, body, media)
            code = reply.status if isinstance(reply, Raw) else 200
        except ConnectionError:  # the caller died while sending, so nothing has happened
            return web.Response(status=400)
        except NotModified:
            code, reply = 304, Raw(304)
        except (ApiError, ReasonError) as error:
            code, reply = _refusal(service, error)
        except Exception:
            logging.exception("%s %s failed", request.method, request.path)
            code, reply = _refusal(service, ApiError(Code.INTERNAL, "Internal error encountered."))
        if service is TPU and self._cloud.faults.in_force("unfamiliar-replies", None):
            reply = make_unfamiliar(reply)
        if self._traffic:
            entry = {
                "time": arrived,
                "caller": caller.name if caller else None,
                "quota_project": request.headers.get(_QUOTA_PROJECT),
                "method": request.method,
                "path": request.rel_url.raw_path,
                "query": dict(request.query),
                "request": body,
                "status": code,
                "response": None if isinstance(reply, Raw) else reply,
            }
            print(json.dumps(entry), file=self._traffic)
        if isinstance(reply, Raw):
            return web.Response(status=code, body=reply.data, headers=reply.headers)
        headers = {"WWW-Authenticate": "Bearer"} if code == Code.UNAUTHENTICATED.http else None
        return web.json_response(reply, status=code, headers=headers)

    async def _call(
        self, service: Service, http: web.Request, caller: access.Caller, body: Any, media: bytes
    ) -> Json | Raw:
        route, path = service.route(http.method, http.rel_url.raw_path)
        access.require_scope(caller, service.scopes_for(http.method))
        query = service.bind(route, http.query)
        # A fault in one zone reaches only the services that have zones.
        faults, zone = self._cloud.faults, path.get("zone")
        if faults.in_force("api-errors", zone):
            raise status.unavailable()
        named = path.get("project")
        if not (project := self._cloud.find(named) if named else self._cloud.projects[0]):
            raise service.no_such_project(path["project"])
        payer = access.quota_project(self._cloud, caller, http.headers.get(_QUOTA_PROJECT))
        service.require_enabled(project if named else payer or project)
        if caller.is_user:
            caller = replace(caller, denied=project.setup.denied)
        access.require_permission(caller, route.permission, re.sub(r"^/v2\w*/", "", http.path))
        if service is TPU and faults.in_force("rate-limit", zone):
            raise refusals.rate_limited(project.identity)
        if service is COMPUTE and faults.in_force("rate-limit", zone):
            raise compute_errors.rate_limited(project.identity.number)
        body = {} if body is None else body
        request = Request(self._cloud, project, path, query, body, http.headers, media, caller)
        reply = route.handle(request)
        if route.may_lose_reply and faults.in_force("lost-reply", zone):
            raise status.unavailable()
        return await reply if inspect.isawaitable(reply) else reply


def _refusal(service: Service, error: ApiError | ReasonError) -> tuple[int, Json]:
    if isinstance(error, ApiError) and service.gives_reasons:
        error = ReasonError(error.code.http, error.code.reason, str(error))
    reply = error.as_reply()
    return reply["error"]["code"], reply
