"""A small synthetic data set of drawings, so that the workflow runs with no photos at hand."""

import io
import math
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from random import Random

from PIL import ExifTags, Image, ImageDraw

WIDTH, HEIGHT = 480, 360
BRIGHT_COLOURS = ("#e63946", "#ffb703", "#3a86ff", "#ff70a6", "#8338ec", "#06d6a0")
Canvas = ImageDraw.ImageDraw
Drawing = Callable[[Canvas, Random], None]


def _draw_christmas_tree(canvas: Canvas, random: Random) -> None:
    canvas.rectangle((0, 0, WIDTH, HEIGHT), random.choice(("#5c1a1b", "#14213d", "#f1e3c8")))
    x = random.randint(170, 310)
    canvas.rectangle((x - 14, 280, x + 14, 330), "#6f4518")
    for top, half_width in ((150, 120), (95, 92), (45, 62)):
        canvas.polygon(
            [(x, top), (x - half_width, top + 140), (x + half_width, top + 140)], "#1b7a3d"
        )
    for _ in range(22):
        y = random.randint(100, 280)
        canvas.circle(
            (x + random.uniform(-0.38, 0.38) * (y - 45), y), 7, random.choice(BRIGHT_COLOURS)
        )
    star = [(i * math.pi / 5, 10 if i % 2 else 24) for i in range(10)]
    canvas.polygon([(x + r * math.sin(a), 45 - r * math.cos(a)) for a, r in star], "#ffd60a")
    for left in (x - 130, x + 60):
        canvas.rectangle((left, 300, left + 64, 350), random.choice(BRIGHT_COLOURS))
        canvas.rectangle((left + 27, 300, left + 37, 350), "white")


def _draw_birthday_cake(canvas: Canvas, random: Random) -> None:
    canvas.rectangle((0, 0, WIDTH, HEIGHT), random.choice(("#fff1e6", "#e0fbfc", "#fde2e4")))
    for left in (random.randint(10, 60), random.randint(370, 410)):
        top = random.randint(15, 90)
        canvas.line((left + 30, top + 75, left + 35, 300), "grey", 2)
        canvas.ellipse((left, top, left + 60, top + 78), random.choice(BRIGHT_COLOURS))
    x = random.randint(215, 265)
    canvas.ellipse((x - 135, 295, x + 135, 345), "white", "grey")
    canvas.rounded_rectangle(
        (x - 105, 200, x + 105, 320), 14, random.choice(("#7f4f24", "#ff8fab"))
    )
    for offset in range(-90, 91, 30):
        canvas.circle((x + offset, 208), 19, "#fffaf0")
    for offset in range(-70, 71, random.choice((28, 35, 70))):
        canvas.rectangle((x + offset - 4, 140, x + offset + 4, 196), random.choice(BRIGHT_COLOURS))
        canvas.ellipse((x + offset - 6, 114, x + offset + 6, 138), "#ffb703")


def _draw_pumpkin(canvas: Canvas, random: Random) -> None:
    canvas.rectangle((0, 0, WIDTH, HEIGHT), random.choice(("#10002b", "#240046", "#111111")))
    canvas.circle((random.choice((60, 420)), random.randint(45, 80)), 34, "#fefae0")
    x, y = random.randint(190, 290), random.randint(200, 235)
    canvas.rectangle((x - 10, y - 125, x + 10, y - 90), "#386641")
    for half_width in (130, 92, 48):
        canvas.ellipse((x - half_width, y - 100, x + half_width, y + 100), "#f77f00", "#bc5a00", 3)
    for eye in (x - 50, x + 50):
        canvas.polygon([(eye, y - 55), (eye - 24, y - 12), (eye + 24, y - 12)], "black")
    teeth = [(x - 80 + 20 * i, y + 22 + 16 * (i % 2)) for i in range(9)]
    canvas.polygon([*teeth, (x + 45, y + 70), (x - 45, y + 70)], "black")


def _draw_fireworks(canvas: Canvas, random: Random) -> None:
    canvas.rectangle((0, 0, WIDTH, HEIGHT), "#03071e")
    for _ in range(random.randint(3, 5)):
        x, y, colour = (
            random.randint(60, 420),
            random.randint(60, 200),
            random.choice(BRIGHT_COLOURS),
        )
        for _ in range(70):
            angle, radius = random.uniform(0, math.tau), random.uniform(35, 85)
            dx, dy = radius * math.cos(angle), radius * math.sin(angle)
            canvas.line((x + dx / 4, y + dy / 4, x + dx, y + dy), colour)
            canvas.circle((x + dx, y + dy), 1.5, "white")
    for left in range(0, WIDTH, 30):
        canvas.rectangle((left, random.randint(285, 335), left + 28, HEIGHT), "#1b263b")


def _draw_receipt(canvas: Canvas, random: Random) -> None:
    canvas.rectangle((0, 0, WIDTH, HEIGHT), "white")
    canvas.text((120, 15), "RECEIPT", "black", font_size=28)
    for y in range(65, 330, 26):
        item = random.choice(("Paper", "Tape", "Bulbs", "Soap", "Pens"))
        canvas.text((120, y), f"{item} ........ {random.uniform(1, 30):.2f}", "black", font_size=19)


# Each event's drawing function, and the start time of its first album.
EVENTS: dict[str, tuple[Drawing, datetime]] = {
    "birthday": (_draw_birthday_cake, datetime(2015, 3, 9, 15)),
    "christmas": (_draw_christmas_tree, datetime(2015, 12, 24, 17)),
    "fireworks": (_draw_fireworks, datetime(2015, 7, 14, 22)),
    "halloween": (_draw_pumpkin, datetime(2015, 10, 31, 18)),
}
SHEET = "albums.csv"


def draw_demo(directory: Path, *, albums_per_event: int = 6, seed: int = 0) -> None:
    """Write a data set whose albums each have two drawings of their event and a receipt."""
    random, rows = Random(seed), ["album,event,path,relevant"]
    for event, (drawing, start_time) in EVENTS.items():
        for year in range(start_time.year, start_time.year + albums_per_event):
            album = f"synthetic-{event}-{year}"
            for photo_number, draw in enumerate(
                random.sample([drawing, drawing, _draw_receipt], 3), start=1
            ):
                taken = start_time.replace(year=year) + timedelta(minutes=7 * photo_number)
                _save_drawing(draw, random, taken, directory / album / f"{photo_number}.jpg")
                rows.append(f"{album},{event},{album}/{photo_number}.jpg,{int(draw is drawing)}")
    (directory / SHEET).write_text("\n".join(rows) + "\n")


def _save_drawing(draw: Drawing, random: Random, taken: datetime, path: Path) -> None:
    image = Image.new("RGB", (WIDTH, HEIGHT))
    draw(ImageDraw.Draw(image), random)
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{taken:%Y:%m:%d %H:%M:%S}"
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(jpeg := io.BytesIO(), "JPEG", quality=90, exif=exif)
    path.write_bytes(jpeg.getvalue())
