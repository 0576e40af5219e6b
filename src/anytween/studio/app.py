"""The studio's routes: the page's files, and the workspace as JSON.

| Route | Does |
|---|---|
| GET forms | Gives each job's summary and fields |
| GET tasks | Gives the uploads and jobs, with their progress and clips |
| POST uploads?name=NAME | Takes the body as a file |
| POST jobs | Queues a job |
| POST tasks/N/cancel, DELETE tasks/N | Stop a task, and delete it |
| GET clips/ID/frames, preview, download | Give a `ViewerClip`, its video, and the real file |

No route takes a path, so none can serve another file.
"""

import json
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from anytween import viewer
from anytween.api.registry import JOBS
from anytween.errors import AnytweenError, InputError, OptionError
from anytween.studio.form import FORMS, find_field, read_form
from anytween.studio.work import ClipInfo
from anytween.studio.workspace import Task, Workspace

STATIC_FOLDER = Path(__file__).with_name("static")


def build_app(workspace: Workspace) -> Starlette:
    """Return the application that serves a workspace."""
    routes = [
        Route("/forms", _list_forms),
        Route("/tasks", _list_tasks),
        Route("/uploads", _upload, methods=["POST"]),
        Route("/jobs", _start_job, methods=["POST"]),
        Route("/tasks/{number:int}/cancel", _cancel, methods=["POST"]),
        Route("/tasks/{number:int}", _remove, methods=["DELETE"]),
        Route("/clips/{clip}/{part}", _send_file),
        Mount("/viewer", StaticFiles(directory=viewer.STATIC_FOLDER)),
        Mount("/", StaticFiles(directory=STATIC_FOLDER, html=True)),
    ]
    refused = dict.fromkeys((AnytweenError, OSError, ClientDisconnect), _refuse)
    app = Starlette(routes=routes, exception_handlers=refused)
    app.state.workspace = workspace
    return app


def _get_workspace(request: Request) -> Workspace:
    workspace: Workspace = request.app.state.workspace
    return workspace


async def _refuse(request: Request, error: Exception) -> Response:
    """Answer with an error's sentence. That of an OSError leaves out the server's paths."""
    is_os_error = isinstance(error, OSError)
    message = f"cannot store it: {getattr(error, 'strerror', '')}" if is_os_error else str(error)
    return JSONResponse({"error": message}, 400)


async def _list_forms(request: Request) -> Response:
    forms = {
        name: {
            "summary": job.summary,
            "inputs": job.inputs,
            "fields": [*map(vars, FORMS[name].values())],
        }
        for name, job in JOBS.items()
    }
    return JSONResponse(forms)


async def _list_tasks(request: Request) -> Response:
    tasks = [_describe_task(task) for task in [*_get_workspace(request).tasks.values()]]
    # As ASCII, so that no text that UTF-8 cannot hold ever keeps the list from the page.
    return Response(json.dumps(tasks), media_type="application/json")


def _describe_task(task: Task) -> dict[str, Any]:
    """Return what the page needs of a task. Its state is read first, so its clips are no older."""
    state = vars(task.worker.state)
    return state | {
        "number": task.number,
        "title": task.title,
        "is_upload": task.upload is not None,
        "is_preview": task.is_preview,
        "inputs": task.inputs,
        "clips": [_describe_clip(clip_id, clip) for clip_id, clip in task.clips.items()],
    }


def _describe_clip(clip_id: str, clip: ClipInfo) -> dict[str, Any]:
    shown = {k: v for k, v in vars(clip).items() if k not in ("file", "preview", "frames")}
    return shown | {"id": clip_id, "name": clip.file.name, "is_viewable": clip.frames is not None}


async def _upload(request: Request) -> Response:
    name = request.query_params.get("name", "")
    with _get_workspace(request).receive_upload(name) as (number, path), path.open("wb") as file:
        async for chunk in request.stream():
            await run_in_threadpool(file.write, chunk)
    return JSONResponse({"number": number})


async def _start_job(request: Request) -> Response:
    try:
        body = await request.json()
        job, inputs, values = body["job"], tuple(map(str, body["inputs"])), dict(body["values"])
        needed = JOBS[job].inputs
    except (ValueError, KeyError, TypeError) as error:
        raise OptionError("the request needs a job, its inputs and its values") from error
    if len(inputs) != needed:
        raise InputError(f"{job} takes {('no clip', 'one clip', 'two clips')[needed]}")
    try:
        options: dict[str, Any] = read_form(job, values)
    except OptionError as error:
        return JSONResponse({"error": str(error), "field": find_field(job, str(error))}, 400)
    number = _get_workspace(request).start_job(job, inputs, options, bool(body.get("is_preview")))
    return JSONResponse({"number": number})


def _cancel(request: Request) -> Response:
    if task := _get_workspace(request).tasks.get(request.path_params["number"]):
        task.worker.cancel()
    return JSONResponse({})


def _remove(request: Request) -> Response:
    _get_workspace(request).remove(request.path_params["number"])
    return JSONResponse({})


async def _send_file(request: Request) -> Response:
    """Send one of a clip's files. The clip's own goes only as a download, never as a page."""
    clip = _get_workspace(request).get_clip(request.path_params["clip"])
    part = request.path_params["part"]
    if part == "download":
        file = clip.file
        return FileResponse(file.path, media_type="application/octet-stream", filename=file.name)
    if part == "frames" and clip.frames:
        return FileResponse(clip.frames, media_type="application/json")
    if part == "preview" and clip.preview:
        kind = "webm" if clip.preview.suffix.lower() == ".webm" else "mp4"
        return FileResponse(clip.preview, media_type=f"video/{kind}")
    return Response(status_code=404)
