"""The HTTP API, and what its routes share."""

from typing import Annotated

from fastapi import Depends, Path, Request, Response

from cystlens.web.workspace import Workspace


async def _workspace(request: Request) -> Workspace:
    return request.app.state.workspace


Here = Annotated[Workspace, Depends(_workspace)]
Id = Annotated[int, Path(ge=0, lt=2**31)]


def download(content: bytes, kind: str, name: str) -> Response:
    """`name` is ours, never a user's text."""
    return Response(
        content, media_type=kind, headers={"content-disposition": f'attachment; filename="{name}"'}
    )
