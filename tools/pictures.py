"""Generate the README's images. Requires Chromium and Graphviz."""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from selenium.webdriver import Keys

ROOT = Path(__file__).resolve().parent.parent
IMAGE_DIRECTORY = ROOT / "docs/images"
sys.path.append(str(ROOT / "tests"))
from browsers import Page, start_browser  # noqa: E402
from server_support import run_serve_command  # noqa: E402

HEIGHT, DESKTOP_WIDTH, PHONE_WIDTH, MARGIN = 720, 1240, 390, 16
IMAGES_LOADED_SCRIPT = (
    "[...document.images].every(image => image.complete || image.y > innerHeight)"
)


def run_snakemake(directory, *arguments):
    command = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", *arguments]
    return subprocess.run(command, cwd=directory, check=True, stdout=subprocess.PIPE).stdout


def take_screenshot(page):
    page.wait_until(lambda: page.evaluate_script(IMAGES_LOADED_SCRIPT))
    return Image.open(io.BytesIO(page.browser.get_screenshot_as_png()))


def draw_gallery(directory):
    """Write gallery.png from the demo: the desktop timeline, and a selection on a phone."""
    run_snakemake(directory, "draw_demo")
    for album in (directory / "results/demo/work/drawings").glob("synthetic-*"):
        _, event, year = album.name.split("-")
        shutil.copytree(album, directory / "Pictures" / year / event.title())
    run_snakemake(directory, "--config", "photos=Pictures", "results=labels")
    canvas = Image.new(
        "RGB", (DESKTOP_WIDTH + PHONE_WIDTH + 3 * MARGIN, HEIGHT + 2 * MARGIN), "#d9d3c7"
    )
    server = run_serve_command(directory / "labels", "--no-browser", "--port", "0")
    with server as (_, address), start_browser("chromium") as browser:
        browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
        page = Page(browser)
        page.resize((DESKTOP_WIDTH, HEIGHT))
        page.open(address)
        page.click(".card", "Birthday")
        page.click("header.album button", "Rename")
        page.press_keys("Five candles", Keys.ENTER)
        page.find_element("#message", "Renamed")
        page.click(".back")
        canvas.paste(take_screenshot(page), (MARGIN, MARGIN))

        dark_media_feature = {"name": "prefers-color-scheme", "value": "dark"}
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [dark_media_feature]})
        page.resize((PHONE_WIDTH, HEIGHT))
        page.open(address)
        page.click(".card", "Fireworks")
        page.click(".tile", modifier_key=Keys.SHIFT)
        page.click(".tile:nth-child(2)")
        page.evaluate_script("scrollTo(0, document.body.scrollHeight)")
        canvas.paste(take_screenshot(page), (DESKTOP_WIDTH + 2 * MARGIN, MARGIN))
    canvas.quantize().save(IMAGE_DIRECTORY / "gallery.png", optimize=True)


def draw_rules(directory):
    photos = "photos=results/demo/work/drawings"
    graph = run_snakemake(
        directory, "build_gallery", "--rulegraph", "--config", photos, "results=graph"
    )
    reduced_graph = subprocess.check_output(["tred"], input=graph)
    dot_command = [
        "dot",
        "-Tpng",
        "-Grankdir=LR",
        "-Granksep=0.25",
        "-o",
        IMAGE_DIRECTORY / "rules.png",
    ]
    subprocess.run(dot_command, input=reduced_graph, check=True)


with tempfile.TemporaryDirectory() as temp_directory:
    draw_gallery(Path(temp_directory))
    draw_rules(Path(temp_directory))
