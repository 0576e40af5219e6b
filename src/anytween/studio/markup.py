"""The page's own HTML. `Markup.format` escapes its arguments, so that names and notes stay text."""

from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from anytween.studio.guard import FILES
from anytween.studio.preview import Preview
from anytween.studio.task import State
from anytween.studio.work import Card

_NOTHING = Markup()
_PANEL = Markup(
    '<figure><div class="screen">{screen}</div>'
    "<figcaption><h2>{role} <span>{name}</span></h2>{below}</figcaption></figure>"
)


def empty(role: str, advice: str) -> str:
    return str(_PANEL.format(screen=_line("advice", advice), role=role, name="", below=""))


def panel(role: str, state: State) -> str:
    """A clip's picture and what is known of it. Until it has a picture, the status stands there."""
    card, status = state.card or Card(""), _status(state)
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


def _status(state: State) -> Markup:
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
