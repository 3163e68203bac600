"""Synthetic screenshots, documents and memes. Each takes a `random.Random` and a photo."""

from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

WORDS = "the we meet at your order is ready thanks see you later total report week bring milk call"
CAPTIONS = ["WHEN YOU SEE IT", "ME ON MONDAY", "NOBODY ASKED", "ONE MORE TIME", "THAT FEELING WHEN"]


def generate_words(random, count):
    return " ".join(random.choices(WORDS.split(), k=count)).capitalize()


def create_canvas(size, colour):
    image = Image.new("RGB", size, colour)
    return image, ImageDraw.Draw(image)


def draw_phone_screen(random, title):
    is_dark_theme = random.random() < 0.4
    image, draw = create_canvas((540, 1170), "#111" if is_dark_theme else "#f4f1ec")
    draw.rectangle((0, 0, 540, 130), random.choice(["#075e54", "#1565c0", "#333"]))
    draw.text((20, 10), f"{random.randint(7, 22)}:41", "white", font_size=22)
    draw.rounded_rectangle((470, 14, 515, 32), 4, "white")
    draw.text((20, 70), f"<   {title}", "white", font_size=32)
    return image, draw, "white" if is_dark_theme else "black"


def draw_chat(random, photo):
    image, draw, _ = draw_phone_screen(random, generate_words(random, 2))
    for top in range(160, 1060, 90):
        left, colour = random.choice([(16, "white"), (170, "#d9fdd3")])
        draw.rounded_rectangle((left, top, left + 354, top + 66), 18, colour)
        draw.text((left + 14, top + 18), generate_words(random, 4), "black", font_size=24)
    draw.rounded_rectangle((16, 1090, 524, 1150), 30, "white")
    return image


def draw_app(random, photo):
    image, draw, text_colour = draw_phone_screen(random, "Settings")
    for top in range(160, 1100, 95):
        draw.ellipse((20, top, 75, top + 55), tuple(random.choices(range(256), k=3)))
        draw.text((95, top + 12), generate_words(random, 3), text_colour, font_size=26)
        draw.rounded_rectangle((450, top + 12, 515, top + 44), 16, "#34c759")
    return image


def draw_web_page(random, photo):
    image, draw = create_canvas((1280, 720), "white")
    draw.rectangle((0, 0, 1280, 70), "#dee1e6")
    draw.rounded_rectangle((120, 20, 1100, 55), 16, "white")
    draw.text((140, 27), "https://example.org/news", "black", font_size=18)
    draw.text((60, 100), generate_words(random, 6), "black", font_size=44)
    image.paste(ImageOps.fit(photo, (420, 300)), (800, 190))
    for top in range(190, 690, 30):
        draw.text((60, top), generate_words(random, 14), "#333", font_size=19)
    return image


def draw_letter(random, photo):
    image, draw = create_canvas((827, 1169), "white")
    draw.text((90, 90), generate_words(random, 3), "black", font_size=36)
    for top in range(190, 1050, 28):
        draw.text(
            (90, top), generate_words(random, random.choice([0, 13, 14, 14])), "black", font_size=17
        )
    return image


def draw_receipt(random, photo):
    """Draw a tilted receipt on a table."""
    paper, draw = create_canvas((360, 800), "#f3f0e8")
    draw.text((90, 30), "SUPERMARKET", "#222", font_size=28)
    for top in range(110, 700, 32):
        draw.text((24, top), generate_words(random, 2).upper(), "#333", font_size=19)
        draw.text((280, top), f"{random.uniform(1, 30):.2f}", "#333", font_size=19)
    draw.text((24, 730), "TOTAL              84.20", "#222", font_size=28)
    table = random.choice(["#7a5230", "#444", "#b9a"])
    rotated_image = paper.rotate(
        random.uniform(-9, 9), Image.Resampling.BICUBIC, True, fillcolor=table
    )
    return ImageOps.pad(rotated_image, (720, 960), color=table).filter(
        ImageFilter.GaussianBlur(0.7)
    )


def draw_meme(random, photo):
    image = ImageOps.fit(photo, (600, 600))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(54)
    for top, caption in zip((50, 550), random.sample(CAPTIONS, 2), strict=True):
        draw.text((300, top), caption, "white", font, "mm", stroke_width=4, stroke_fill="black")
    return image


def draw_captioned_photo(random, photo):
    image, draw = create_canvas((600, 620), "white")
    text = f"Nobody:\nMe when {generate_words(random, 4).lower()}:"
    draw.text((20, 25), text, "black", font_size=34)
    image.paste(ImageOps.fit(photo, (600, 480)), (0, 140))
    return image


KINDS = (
    draw_chat,
    draw_app,
    draw_web_page,
    draw_letter,
    draw_receipt,
    draw_meme,
    draw_captioned_photo,
)
