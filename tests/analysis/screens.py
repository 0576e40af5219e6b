"""Generated screen recordings, whose pictures switch, and drawings, whose pictures move."""

import cv2
import numpy as np

from tests.analysis.footage import shot

SIZE = (640, 360)
PHOTO = shot(1, size=SIZE)[0]
WORDS = "The quick brown fox jumps over a lazy dog, and will see 100 more of them today."


def page(size=SIZE, dark=False):
    picture = np.full((size[1], size[0], 3), 30 if dark else 245, np.uint8)
    picture[: size[1] // 12] = (60, 90, 160)
    return picture


def write(picture, text, left, top, scale=0.7, colour=None):
    colour = colour or ((230,) * 3 if picture[-1, -1, 0] < 128 else (20,) * 3)
    cv2.putText(picture, text, (left, top), 0, scale, colour, max(1, round(2 * scale)), cv2.LINE_AA)
    return picture


def typing(n, size=SIZE, scale=0.7, caret=False, dark=False):
    picture = write(page(size, dark), WORDS[: n + 1], 20, 120, scale)
    if caret:
        width = cv2.getTextSize(WORDS[: n + 1], 0, scale, max(1, round(2 * scale)))[0][0]
        picture[120 - round(26 * scale) : 124, 22 + width : 24 + width] = 128
    return picture


def blinking(n):
    picture = typing(8)
    picture[100:124, 150:153] = 20 if n % 2 else 245
    return picture


def counter(n, scale=1.5):
    return write(page(), str(95 + n), 200, 200, scale)


def clock(n):
    return write(PHOTO.copy(), f"12:04:{n + 7:02}", 400, 60, 0.8, (255, 255, 255))


def subtitles(n):
    line = " ".join(np.random.default_rng(n).permutation(WORDS.split())[:6])
    return write(PHOTO.copy(), line, 120, 330, 0.8, (255, 255, 255))


def slides(n):
    picture = page()
    for row in range(5):
        line = " ".join(np.random.default_rng([n, row]).permutation(WORDS.split())[:8])
        write(picture, line, 40, 90 + 50 * row)
    return picture


def bullets(n):
    picture = page()
    for row in range(n + 1):
        write(picture, WORDS[3 * row :][:30], 40, 55 + 24 * row, 0.6)
    return picture


def checkboxes(n):
    picture = page()
    for box in range(14):
        corner = np.array([40 + 80 * (box % 7), 100 + 90 * (box // 7)])
        cv2.rectangle(picture, corner, corner + 40, (30, 120, 60), -1 if box <= n else 2)
    return picture


def pointer(n, speed=8):
    picture = slides(0)
    arrow = np.array([(0, 0), (0, 18), (5, 14), (12, 13)]) + np.array([60 + speed * n, 105 + n])
    return cv2.fillPoly(picture, [arrow], (0, 0, 0), cv2.LINE_AA)


def document(offset, dark=False):
    """Lines of text 20 pixels apart, scrolled up by `offset` pixels under the title bar."""
    picture = page(dark=dark)
    for row in range(offset // 20, offset // 20 + 18):
        line = " ".join(np.random.default_rng(row).permutation(WORDS.split())[: 4 + row % 7])
        write(picture[30:], line, 40, 20 * row + 16 - offset, 0.45)
    return picture


def scrolling(n, speed=4):
    return document(speed * n)


def log(n):
    return document(20 * n, dark=True)


def terminal(n, text=WORDS):
    """Typing in cells of one width, with a block cursor."""
    picture = page(dark=True)
    for cell, letter in enumerate(text[:n]):
        write(picture, letter, 20 + 10 * cell, 120, 0.4)
    picture[106:124, 20 + 10 * n : 30 + 10 * n] = 230
    return picture


def typing_and_pointing(n):
    arrow = np.array([(0, 0), (0, 28), (8, 22), (19, 20)]) + np.array([400 + 12 * n, 250 + 4 * n])
    return cv2.fillPoly(typing(n, scale=0.4, caret=True), [arrow], (0, 0, 0), cv2.LINE_AA)


def spinning(n):
    centre, axes = (40 + 35 * n, 80 + n * n), (14, 7)
    return cv2.ellipse(PHOTO.copy(), centre, axes, 25 * n, 0, 360, (250, 250, 120), -1, cv2.LINE_AA)


def progress_bar(n):
    return cv2.rectangle(page(), (50, 160), (80 + 12 * n, 200), (20, 90, 200), -1)


def game(n):
    """A flat sprite that moves, and a score that switches."""
    return write(ball(n, speed=12, plain=True, colour=(200, 30, 30)), str(n), 560, 60, 0.5)


def ball(n, speed=16, radius=20, plain=False, colour=(255, 240, 60)):
    picture = page() if plain else PHOTO.copy()
    return cv2.circle(picture, (40 + speed * n, 180), radius, colour, -1, cv2.LINE_AA)


def waving(n):
    picture = cv2.circle(page(), (320, 250), 50, (230, 160, 40), -1, cv2.LINE_AA)
    hand = (320 + round(140 * np.cos(0.3 + n / 6)), 220 - round(140 * np.sin(0.3 + n / 6)))
    return cv2.line(picture, (320, 220), hand, (40, 40, 40), 10, cv2.LINE_AA)


def film(scene, holds, **options):
    """Each of the scene's pictures, shown for its number of frames."""
    return np.stack([scene(n, **options) for n in range(len(holds))]).repeat(holds, axis=0)
