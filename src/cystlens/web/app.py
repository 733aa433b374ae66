"""The web application: its routes, its pages and its errors."""

import mimetypes
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from cystlens import __version__
from cystlens.errors import CystlensError, WriteError
from cystlens.web.cases import ConflictError
from cystlens.web.guard import Access, Guard
from cystlens.web.routes import cases, images, training
from cystlens.web.supervisor import Supervisor
from cystlens.web.workspace import NotFoundError, Workspace

_STATIC = Path(__file__).with_name("static")
_STATUSES: dict[type[Exception], int] = {
    NotFoundError: 404,
    ConflictError: 409,
    WriteError: 507,
    sqlite3.OperationalError: 507,
}

# Windows takes these from its registry, where they are often wrong, and browsers refuse a script of another type.
mimetypes.add_type("text/javascript", ".js")
mimetypes.add_type("text/css", ".css")


def create_app(workspace: Workspace, access: Access) -> FastAPI:
    supervisor = Supervisor(workspace)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        supervisor.start()
        yield
        supervisor.stop()

    # The usual documentation pages load their scripts from the internet.
    app = FastAPI(title="cystlens", version=__version__, docs_url=None, redoc_url=None, lifespan=lifespan)
    app.state.workspace, app.state.supervisor = workspace, supervisor
    for routes in (images, cases, training):
        app.include_router(routes.router, prefix="/api")
    app.mount("/static", StaticFiles(directory=_STATIC))
    app.get("/", include_in_schema=False)(lambda: FileResponse(_STATIC / "index.html"))
    for kind in (CystlensError, RequestValidationError, ClientDisconnect, sqlite3.OperationalError):
        app.add_exception_handler(kind, _explain)
    scheme = {"type": "http", "scheme": "bearer" if access.secret else "basic"}
    app.openapi().setdefault("components", {})["securitySchemes"] = {"access": scheme}
    app.openapi()["security"] = [{"access": []}]
    app.add_middleware(Guard, access=access, workspace=workspace)
    return app


async def _explain(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        return JSONResponse(
            {"detail": " ".join(f"{one['loc'][-1]}: {one['msg']}." for one in error.errors()[:5])}, 422
        )
    return JSONResponse(
        {"detail": str(error).encode(errors="replace").decode()}, _STATUSES.get(type(error), 400)
    )
