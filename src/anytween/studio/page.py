"""The studio's Gradio page: its layout, its event handlers, and the HTML of its clip panels.

The form is on the left. On the right is a panel for each input and one for the result. A handler
starts a worker process, and yields a panel's HTML again each time that the worker reports.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import gradio as gr
from gradio.components import Component
from markupsafe import Markup

from anytween.api.registry import JOBS
from anytween.studio import form
from anytween.studio.form import FieldValue, FormField, JobRequest, Upload
from anytween.studio.preview import Preview
from anytween.studio.server import FILE_ROUTE
from anytween.studio.worker import ClipInfo, Session, WorkerState, probe_upload, run_job

INPUT_PANELS, RESULT_PANEL = ("Original", "Second clip"), "Result"  # their titles
_UPLOAD_ADVICE = "A video, a GIF, a still, or a TIFF or .npy stack"
_HEADING = (
    "<h1>anytween</h1><p>Give it some frames, and it makes the frames at any other times.</p>"
)
# A new clip starts the others again, so that they play in step.
_SYNC_VIDEOS_JS = """element.addEventListener("loadeddata", () => {
    for (const video of document.querySelectorAll("video")) video.currentTime = 0;
}, true);"""
_EVENT_OPTIONS: dict[str, Any] = {"show_progress": "hidden", "concurrency_limit": None}
# `Markup.format` escapes its arguments, so that file names and notes stay text.
_PANEL_HTML = Markup(
    '<figure><div class="screen">{screen}</div>'
    "<figcaption><h2>{title} <span>{name}</span></h2>{details}</figcaption></figure>"
)


class StudioPage:
    """Builds the page, as `blocks`, and keeps a `Session` for each browser tab."""

    def __init__(self, scratch: Path):
        self.sessions: dict[str | None, Session] = defaultdict(lambda: Session(scratch))
        self.blocks = gr.Blocks(title="anytween studio", analytics_enabled=False, fill_width=True)
        with self.blocks:
            gr.HTML(_HEADING, elem_id="heading")
            with gr.Row():
                with gr.Column(scale=0, min_width=420):
                    self._lay_out_form()
                with gr.Column(min_width=320):
                    self._lay_out_panels()
            self._connect_events()

    def _lay_out_form(self) -> None:
        """Create the controls of every job. Only the first job's are visible."""
        first = next(iter(JOBS))
        summary = JOBS[first].summary
        self.job = gr.Radio(list(JOBS), value=first, label="Job", info=summary, elem_id="job")
        self.uploaders = [
            gr.File(label=title, visible=n == 0, elem_id=f"drop{n}", elem_classes="drop")
            for n, title in enumerate(INPUT_PANELS)
        ]
        self.controls: list[Component] = []  # one for each of `form.FIELDS`
        for fields in form.JOB_FIELDS, form.MAIN_FIELDS:
            with gr.Row():
                self.controls += [_create_control(field, first, 135) for field in fields]
        with gr.Accordion("More options", open=False), gr.Row():
            self.controls += [_create_control(field, first, 160) for field in form.MORE_FIELDS]
        with gr.Row():
            self.run = gr.Button("Run", variant="primary", scale=2)
            self.cancel = gr.Button("Cancel", interactive=False, min_width=100)

    def _lay_out_panels(self) -> None:
        """Create the clips' panels, and the box for the equivalent command."""
        html = partial(gr.HTML, js_on_load=_SYNC_VIDEOS_JS, apply_default_css=False)
        with gr.Row(elem_id="panels"):
            self.inputs = [
                html(_render_empty(title, _UPLOAD_ADVICE), visible=n == 0, elem_id=f"clip{n}")
                for n, title in enumerate(INPUT_PANELS)
            ]
            advice = "Pick a job, and run it"
            self.result = html(_render_empty(RESULT_PANEL, advice), elem_id="result")
        self.command = gr.Textbox(
            label="The same from a terminal",
            buttons=["copy"],
            interactive=False,
            visible=False,
            max_lines=6,
            elem_id="command",
        )

    def _connect_events(self) -> None:
        per_job = [self.job, *self.uploaders, *self.inputs, *self.controls]
        self.job.change(self._on_job_change, self.job, per_job, **_EVENT_OPTIONS)
        # Only the raw value has the file's own name: Gradio's copy lacks characters such as $.
        raw: dict[str, Any] = dict(_EVENT_OPTIONS, preprocess=False, trigger_mode="multiple")
        for title, uploader, panel in zip(INPUT_PANELS, self.uploaders, self.inputs, strict=True):
            uploader.change(self._on_upload, [gr.State(title), uploader], panel, **raw)
        outputs = [self.result, self.command, self.run, self.cancel]
        self.run.click(self._on_run, [self.job, *self.controls], outputs, **_EVENT_OPTIONS)
        self.cancel.click(self._on_cancel, **_EVENT_OPTIONS)
        self.blocks.unload(self._on_tab_close)

    def _on_job_change(self, name: str) -> list[dict[str, Any]]:
        """Show the job's summary, and only the uploaders, panels and controls that it uses."""
        job = JOBS[name]
        is_used = [n < job.inputs for n in range(len(INPUT_PANELS))]
        visible = [*is_used, *is_used, *(name in field.jobs for field in form.FIELDS)]
        return [gr.update(info=job.summary), *(gr.update(visible=one) for one in visible)]

    def _on_upload(
        self, request: gr.Request, title: str, file: dict[str, Any] | None
    ) -> Iterator[Any]:
        """Probe a dropped file into its panel, or empty the panel if the file was removed."""
        session = self.sessions[request.session_hash]
        if file is None:
            session.uploads.pop(title, None)
            session.clear(title)
            yield _render_empty(title, _UPLOAD_ADVICE)
            return
        path, name = Path(file["path"]), Path(file["orig_name"] or "").name
        session.uploads[title] = upload = Upload(path, name if name.strip(".") else path.name)
        for state in session.start(title, partial(probe_upload, upload)):
            yield render_panel(title, state)
        yield gr.skip()  # Gradio repeats the last value, though the panel may have a new clip

    def _on_run(self, request: gr.Request, job: str, *values: FieldValue | None) -> Iterator[Any]:
        """Run the job with the form's values, and follow it in the result's panel."""
        session, titles = self.sessions[request.session_hash], INPUT_PANELS[: JOBS[job].inputs]
        if any(title not in session.uploads for title in titles):
            error = "drop in a clip first" if len(titles) == 1 else "drop in two clips first"
            yield _update_result(WorkerState(running=False, error=error))
            return
        uploads = tuple(session.uploads[title] for title in titles)
        work = partial(run_job, JobRequest(job, uploads, form.read_form(job, values)))
        yield from map(_update_result, session.start(RESULT_PANEL, work))

    def _on_cancel(self, request: gr.Request) -> None:
        self.sessions[request.session_hash].cancel(RESULT_PANEL)

    def _on_tab_close(self, request: gr.Request) -> None:
        self.sessions[request.session_hash].cancel(*INPUT_PANELS, RESULT_PANEL)


def _update_result(state: WorkerState) -> tuple[Any, ...]:
    """Return the updates of the result's panel, the command's box, Run and Cancel."""
    command = state.clip_info.command if state.clip_info else ""
    return (
        render_panel(RESULT_PANEL, state),
        gr.update(value=command, visible=bool(command)),
        gr.update(interactive=not state.running),
        gr.update(interactive=state.running),
    )


def _create_control(field: FormField, job: str, min_width: int) -> Component:
    """Create the widget that suits a field, visible if `job` uses it.

    `min_width`, in pixels, decides how many share a row. Text boxes get more of what is left, for
    the sake of their placeholders.
    """
    common: dict[str, Any] = {"value": field.initial, "label": field.label}
    common |= {"visible": job in field.jobs, "min_width": min_width, "scale": 2}
    if field.choices:
        is_open = field.keyword == "model"  # a folder or a Hugging Face id will do too
        return gr.Dropdown(field.choices, allow_custom_value=is_open, filterable=is_open, **common)
    if isinstance(field.initial, bool):
        return gr.Checkbox(elem_classes="switch", **common)
    if isinstance(field.initial, int):
        return gr.Number(precision=0, **common)
    common["scale"] = 3
    return gr.Textbox(placeholder=field.placeholder, max_lines=1, **common)


def render_panel(title: str, state: WorkerState) -> str:
    """Render a clip's player, facts and notes. Until it has a preview, the status stands there."""
    info, status = state.clip_info or ClipInfo(""), _render_status(state)
    details = Markup('<ul class="facts">{}</ul>').format(_render_each("<li>{}</li>", info.facts))
    details += _render_each('<p class="note">{}</p>', (*state.warnings, *info.notes))
    if info.preview:
        details += _render_paragraph("remark", info.preview.remark) + status
    if info.download:
        link = Markup('<a class="download" href="{}" download="{}">Download</a>')
        details += link.format(_to_url(info.download), info.name)
    screen = _render_player(info.preview, title) if info.preview else status
    name = info.name if state.running or info.preview or info.download else ""
    return str(_PANEL_HTML.format(screen=screen, title=title, name=name, details=details))


def _render_empty(title: str, advice: str) -> str:
    screen = _render_paragraph("advice", advice)
    return str(_PANEL_HTML.format(screen=screen, title=title, name="", details=""))


def _render_status(state: WorkerState) -> Markup:
    """Render an error, "Cancelled.", or a progress bar. Finished work has no status."""
    if state.error:
        return Markup('<p class="error" role="alert">{}</p>').format(state.error)
    if not state.running:
        return _render_paragraph("advice", "Cancelled." if state.cancelled else "")
    if not state.total:
        return Markup('<p class="busy">{}<progress></progress></p>').format(state.stage)
    bar = '<p class="busy">{0}: {1:,} of {2:,}<progress value="{1}" max="{2}"></progress></p>'
    return Markup(bar).format(state.stage, state.done, state.total)


def _render_player(preview: Preview, title: str) -> Markup:
    image = '<img src="{}" alt="{}">'
    video = '<video src="{}" aria-label="{}" autoplay loop muted playsinline controls></video>'
    return Markup(image if preview.is_image else video).format(_to_url(preview.path), title)


def _render_paragraph(css_class: str, text: str) -> Markup:
    return Markup('<p class="{}">{}</p>').format(css_class, text) if text else Markup()


def _render_each(template: str, texts: tuple[str, ...]) -> Markup:
    return Markup().join(map(Markup(template).format, texts))


def _to_url(path: Path) -> str:
    return FILE_ROUTE + quote(path.as_posix())
