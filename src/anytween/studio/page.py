"""The page: its controls, and what each one does."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.components import Component

from anytween.studio import form, markup, work
from anytween.studio.order import Order, Upload
from anytween.studio.task import State
from anytween.studio.visit import Visit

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
        self.visits: dict[str | None, Visit] = defaultdict(lambda: Visit(scratch))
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
        first = next(iter(form.JOBS))
        summary = form.JOBS[first].summary
        self.job = gr.Radio(list(form.JOBS), value=first, label="Job", info=summary, elem_id="job")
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
                panel(markup.empty(place, _DROP), visible=not n, elem_id=f"clip{n}")
                for n, place in enumerate(CLIPS)
            ]
            self.result = panel(markup.empty(RESULT, "Pick a job, and run it"), elem_id="result")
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
        job = form.JOBS[name]
        shown = [n < job.clips for n in range(len(CLIPS))] * 2
        shown += [name in field.jobs for field in form.FIELDS]
        return [gr.update(info=job.summary), *(gr.update(visible=one) for one in shown)]

    def _look(self, request: gr.Request, place: str, file: dict[str, Any] | None) -> Iterator[Any]:
        visit = self.visits[request.session_hash]
        if file is None:
            visit.uploads.pop(place, None)
            visit.clear(place)
            yield markup.empty(place, _DROP)
            return
        path = Path(file["path"])
        name = Path(file["orig_name"] or "").name
        visit.uploads[place] = upload = Upload(path, name if name.strip(".") else path.name)
        for state in visit.start(place, partial(work.look, upload)):
            yield markup.panel(place, state)
        yield gr.skip()  # Gradio repeats the last value, which may by now be another clip's place

    def _make(self, request: gr.Request, job: str, *values: form.Value | None) -> Iterator[Any]:
        visit, places = self.visits[request.session_hash], CLIPS[: form.JOBS[job].clips]
        if any(place not in visit.uploads for place in places):
            lack = "drop in a clip first" if len(places) == 1 else "drop in two clips first"
            yield _showing(State(running=False, error=lack))
            return
        uploads = tuple(visit.uploads[place] for place in places)
        order = Order(job, uploads, form.chosen(job, values))
        yield from map(_showing, visit.start(RESULT, partial(work.make, order)))

    def _cancel(self, request: gr.Request) -> None:
        self.visits[request.session_hash].cancel(RESULT)

    def _leave(self, request: gr.Request) -> None:
        self.visits[request.session_hash].cancel(*CLIPS, RESULT)


def _showing(state: State) -> tuple[Any, ...]:
    command = state.card.command if state.card else ""
    return (
        markup.panel(RESULT, state),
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
