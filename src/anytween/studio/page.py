"""The page: its controls, and what each one does."""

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
from anytween.studio import form, worker
from anytween.studio.form import JobRequest, Upload
from anytween.studio.preview import Preview
from anytween.studio.server import FILES
from anytween.studio.worker import ClipInfo, Session, WorkerState

# The page: its controls, and what each one does.

CLIPS, RESULT = ("Original", "Second clip"), "Result"
_DROP = "A video, a GIF, a still, or a TIFF or .npy stack"
_HEADING = (
    "<h1>anytween</h1><p>Give it some frames, and it makes the frames at any other times.</p>"
)
# A new clip starts the others again, so that they play in step.
_IN_STEP = """element.addEventListener("loadeddata", () => {
    for (const video of document.querySelectorAll("video")) video.currentTime = 0;
}, true);"""
_EVENT: dict[str, Any] = {"show_progress": "hidden", "concurrency_limit": None}


class Page:
    def __init__(self, scratch: Path):
        self.visits: dict[str | None, Session] = defaultdict(lambda: Session(scratch))
        with gr.Blocks(title="anytween studio", analytics_enabled=False, fill_width=True) as blocks:
            gr.HTML(_HEADING, elem_id="heading")
            with gr.Row():
                with gr.Column(scale=0, min_width=420):
                    self._lay_out_controls()
                with gr.Column(min_width=320):
                    self._lay_out_stage()
            self._connect(blocks)
        self.blocks = blocks

    def _lay_out_controls(self) -> None:
        first = next(iter(JOBS))
        summary = JOBS[first].summary
        self.job = gr.Radio(list(JOBS), value=first, label="Job", info=summary, elem_id="job")
        self.drops = [
            gr.File(label=place, visible=not n, elem_id=f"drop{n}", elem_classes="drop")
            for n, place in enumerate(CLIPS)
        ]
        self.fields: list[Component] = []
        for fields in form.OWN, form.COMMON:
            with gr.Row():
                self.fields += [_control(field, first) for field in fields]
        with gr.Accordion("More options", open=False), gr.Row():
            self.fields += [_control(field, first) for field in form.MORE]
        with gr.Row():
            self.run = gr.Button("Run", variant="primary", scale=2)
            self.cancel = gr.Button("Cancel", interactive=False, min_width=100)

    def _lay_out_stage(self) -> None:
        panel = partial(gr.HTML, js_on_load=_IN_STEP, apply_default_css=False)
        with gr.Row(elem_id="stage"):
            self.clips = [
                panel(empty(place, _DROP), visible=not n, elem_id=f"clip{n}")
                for n, place in enumerate(CLIPS)
            ]
            self.result = panel(empty(RESULT, "Pick a job, and run it"), elem_id="result")
        self.command = gr.Textbox(
            label="The same from a terminal",
            buttons=["copy"],
            interactive=False,
            visible=False,
            max_lines=6,
            elem_id="command",
        )

    def _connect(self, blocks: gr.Blocks) -> None:
        varying = [self.job, *self.drops, *self.clips, *self.fields]
        self.job.change(self._pick, self.job, varying, **_EVENT)
        for place, drop, clip in zip(CLIPS, self.drops, self.clips, strict=True):
            # Only the raw value has the file's own name: Gradio's copy lacks characters such as $.
            inputs = [gr.State(place), drop]
            drop.change(
                self._look, inputs, clip, preprocess=False, trigger_mode="multiple", **_EVENT
            )
        outputs = [self.result, self.command, self.run, self.cancel]
        self.run.click(self._make, [self.job, *self.fields], outputs, **_EVENT)
        self.cancel.click(self._cancel, **_EVENT)
        blocks.unload(self._leave)

    def _pick(self, name: str) -> list[dict[str, Any]]:
        job = JOBS[name]
        shown = [n < job.inputs for n in range(len(CLIPS))] * 2
        shown += [name in field.jobs for field in form.FIELDS]
        return [gr.update(info=job.summary), *(gr.update(visible=one) for one in shown)]

    def _look(self, request: gr.Request, place: str, file: dict[str, Any] | None) -> Iterator[Any]:
        visit = self.visits[request.session_hash]
        if file is None:
            visit.uploads.pop(place, None)
            visit.clear(place)
            yield empty(place, _DROP)
            return
        path = Path(file["path"])
        name = Path(file["orig_name"] or "").name
        visit.uploads[place] = upload = Upload(path, name if name.strip(".") else path.name)
        for state in visit.start(place, partial(worker.probe_upload, upload)):
            yield panel(place, state)
        yield gr.skip()  # Gradio repeats the last value, which may by now be another clip's place

    def _make(self, request: gr.Request, job: str, *values: form.Value | None) -> Iterator[Any]:
        visit, places = self.visits[request.session_hash], CLIPS[: JOBS[job].inputs]
        if any(place not in visit.uploads for place in places):
            lack = "drop in a clip first" if len(places) == 1 else "drop in two clips first"
            yield _showing(WorkerState(running=False, error=lack))
            return
        uploads = tuple(visit.uploads[place] for place in places)
        order = JobRequest(job, uploads, form.chosen(job, values))
        yield from map(_showing, visit.start(RESULT, partial(worker.run_job, order)))

    def _cancel(self, request: gr.Request) -> None:
        self.visits[request.session_hash].cancel(RESULT)

    def _leave(self, request: gr.Request) -> None:
        self.visits[request.session_hash].cancel(*CLIPS, RESULT)


def _showing(state: WorkerState) -> tuple[Any, ...]:
    command = state.card.command if state.card else ""
    return (
        panel(RESULT, state),
        gr.update(value=command, visible=bool(command)),
        gr.update(interactive=not state.running),
        gr.update(interactive=state.running),
    )


def _control(field: form.Field, job: str) -> Component:
    given: dict[str, Any] = {"value": field.value, "label": field.label}
    given |= {"visible": job in field.jobs, "min_width": 120 if field.choices else 160}
    if field.choices:
        is_open = field.name == "model"  # a folder or a Hugging Face id will do too
        return gr.Dropdown(field.choices, allow_custom_value=is_open, filterable=is_open, **given)
    if isinstance(field.value, bool):
        return gr.Checkbox(**given)
    if isinstance(field.value, int):
        return gr.Number(precision=0, **given)
    return gr.Textbox(placeholder=field.hint, max_lines=1, **given)


# The page's own HTML. `Markup.format` escapes its arguments, so that names and notes stay text.

_NOTHING = Markup()
_PANEL = Markup(
    '<figure><div class="screen">{screen}</div>'
    "<figcaption><h2>{role} <span>{name}</span></h2>{below}</figcaption></figure>"
)


def empty(role: str, advice: str) -> str:
    return str(_PANEL.format(screen=_line("advice", advice), role=role, name="", below=""))


def panel(role: str, state: WorkerState) -> str:
    """A clip's picture and what is known of it. Until it has a picture, the status stands there."""
    card, status = state.card or ClipInfo(""), _status(state)
    below = [
        Markup('<ul class="facts">{}</ul>').format(_each("<li>{}</li>", card.facts)),
        _each('<p class="note">{}</p>', (*state.warnings, *card.notes)),
        _line("remark", card.preview.remark) if card.preview else _NOTHING,
        status if card.preview else _NOTHING,
    ]
    if card.download:
        link = Markup('<a class="download" href="{}" download="{}">Download</a>')
        below.append(link.format(_url(card.download), card.name))
    screen = _player(card.preview, role) if card.preview else status
    name = card.name if state.running or card.preview or card.download else ""
    return str(_PANEL.format(screen=screen, role=role, name=name, below=_NOTHING.join(below)))


def _status(state: WorkerState) -> Markup:
    if state.error:
        return Markup('<p class="error" role="alert">{}</p>').format(state.error)
    if not state.running:
        return _line("advice", "Cancelled." if state.cancelled else "")
    if not state.total:
        return Markup('<p class="busy">{}<progress></progress></p>').format(state.stage)
    bar = Markup(
        '<p class="busy">{0}: {1:,} of {2:,}<progress value="{1}" max="{2}"></progress></p>'
    )
    return bar.format(state.stage, state.done, state.total)


def _player(preview: Preview, role: str) -> Markup:
    image = '<img src="{}" alt="{}">'
    video = '<video src="{}" aria-label="{}" autoplay loop muted playsinline controls></video>'
    return Markup(image if preview.is_image else video).format(_url(preview.path), role)


def _line(kind: str, text: str) -> Markup:
    return Markup('<p class="{}">{}</p>').format(kind, text) if text else _NOTHING


def _each(template: str, texts: tuple[str, ...]) -> Markup:
    return _NOTHING.join(map(Markup(template).format, texts))


def _url(path: Path) -> str:
    return FILES + quote(path.as_posix())
