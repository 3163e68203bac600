"""Whole jobs in the page, in Chromium and in Firefox, on a desktop and on a phone."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
from browsers import DESKTOP, PHONE, PROGRAMS, Page, is_installed, start_browser
from clips import write_clip
from galleries import create_album_row, create_gallery_library, create_photo_row
from PIL import ExifTags, Image
from selenium.webdriver import Keys
from server_support import Client, make_results, run_serve_command, serve_in_thread
from support import create_image, save_image, skip_unless_ci

from albumevents.outputs.gallery.build import build_gallery
from albumevents.outputs.gallery.document import build_shared_page, get_shared_image_paths
from albumevents.recognition import correction_propagation
from albumevents.storage.files import compute_file_hash
from albumevents.storage.locks import acquire_results_lock

pytestmark = pytest.mark.slow

MARKUP = "</script><script>document.title='ran'</script><img src=x>"
SKIING, COAST, SCANS = "Skiing, February 2024", "Beach day, July 2023", "Old scans"
NESTED = "Family/From the old laptop/Grandparents and cousins/Summer_by_the_lake_with_everyone_2023"
LONG_EVENT = "a very long afternoon at the beach with the neighbours"
OPEN_PHOTO = ".pswp__item[aria-hidden=false]"
# Finds elements that overflow the viewport or their container. Some rows scroll horizontally.
FIND_OVERFLOW = """[...document.querySelectorAll(`
    h1, .caption *, .folder, .filter, .filter span, .badge,
    [aria-pressed=true], [aria-pressed=true] *, .actions button, .choice, #tabs a, .tray *`)]
    .filter(e => e.checkVisibility() && (e.getBoundingClientRect().right > innerWidth
        || e.clientWidth && e.scrollWidth > e.clientWidth + 1
        || e.matches('.caption *') && e.getBoundingClientRect().bottom
            > (e.closest('.block') ?? e).getBoundingClientRect().bottom + 1))
    .map(e => e.textContent)
    .concat(document.documentElement.scrollWidth > innerWidth ? 'the page' : [])"""
parametrize_viewports = pytest.mark.parametrize(
    "page", [DESKTOP, PHONE], ids=["desktop", "phone"], indirect=True
)
parametrize_phone = pytest.mark.parametrize("page", [PHONE], ids=["phone"], indirect=True)


@pytest.fixture(scope="module", params=PROGRAMS)
def browser_page(request):
    if not is_installed(request.param):
        skip_unless_ci(" and ".join(PROGRAMS[request.param]) + " are not installed")
    with start_browser(request.param) as browser:
        yield Page(browser)


@pytest.fixture
def page(browser_page, request):
    browser_page.resize(getattr(request, "param", DESKTOP))
    browser_page.errors.clear()
    yield browser_page
    browser_page.browser.get("about:blank")
    assert browser_page.errors == []


@pytest.fixture
def library(tmp_path):
    ski = {"album": "2024/Alps", "event": "skiing", "scene": "mountain"}
    photos = [
        create_photo_row("alps/1.jpg", taken="2024-02-12 09:00", **ski),
        create_photo_row(
            "alps/2.jpg", taken="2024-02-13 10:00", **ski, highlight=2, other_scenes="forest"
        ),
        create_photo_row("alps/3 #?%.jpg", taken="2024-02-14 11:00", **ski, highlight=3),
        create_photo_row(
            "alps/4.jpg", taken="2024-02-15 23:30", **ski, highlight=1, scene_confidence=0.3
        ),
        create_photo_row(f"{NESTED}/1.jpg", NESTED, "2023-07-01 12:00", LONG_EVENT, "coast"),
        create_photo_row(f"{NESTED}/2.jpg", NESTED, "2023-07-01 13:00", "wedding", "forest"),
        create_photo_row("=1+1/a&b.jpg", MARKUP, "2022-12-31 23:00", "=1+1", "a&b"),
        create_photo_row('=1+1/"x", y.jpg', MARKUP, "2023-01-01 01:00", "=1+1", "<script>"),
        create_photo_row("scans/1.jpg", "scans"),
        create_photo_row("stray/1.jpg", None, "2024-03-05 08:00", "wedding", "coast"),
        create_photo_row("stray/2.jpg", None, "2024-03-20 08:00", scene="forest"),
        create_photo_row("stray/3.jpg", None),
    ]
    albums = [
        create_album_row("2024/Alps", SKIING, "skiing", 0.92, "alps/4.jpg"),
        create_album_row(NESTED, COAST, LONG_EVENT, 0.45, f"{NESTED}/2.jpg", runner_up="wedding"),
        create_album_row(MARKUP, MARKUP, "=1+1", 0.8, "=1+1/a&b.jpg"),
        create_album_row("scans", SCANS, "unknown", 0.2, "scans/1.jpg", best_guess="wedding"),
    ]
    return create_gallery_library(tmp_path / "Zoë's #1 100%", photos, albums)


def build_page_url(library):
    """Build the gallery of `library`, and return its file URL."""
    directory = library.root.parent
    assert build_gallery(library, directory / "gallery", store=directory / "store").complete
    return (directory / "gallery/index.html").as_uri()


def select_filter(page, name, value):
    options = page.find_element(f".filters [name={name}]").find_elements("tag name", "option")
    next(option for option in options if option.get_attribute("value") == value).click()


def wait_for_photo(page, name):
    page.wait_for_values(f"{OPEN_PHOTO} img.pswp__img", [name], "alt")


def wait_for_focus(page, text):
    script = "document.activeElement.matches('.item') && document.activeElement.outerHTML"
    page.wait_until(lambda: text in (page.evaluate_script(script) or ""))


@parametrize_viewports
def test_filters_apply_and_survive_history_navigation(page, library):
    page.open(build_page_url(library))
    page.wait_for_values(".heading p", ["4 albums · 12 photos"])
    page.wait_for_values(".year h2", ["2024", "2023", "2022", "Undated"])
    assert page.evaluate_script(FIND_OVERFLOW) == []
    select_filter(page, "year", "2023")
    page.wait_for_values(".heading p", ["2 albums · 3 photos"])
    page.wait_for_values(".card strong", [COAST, MARKUP])
    page.click(".card", "1 of 2 photos")
    page.wait_for_values("h1", [MARKUP])
    page.wait_for_values(".tile", ["<script>"])
    assert page.get_values("body script:not(#library), [src=x], .edits, .pick") == []

    page.browser.back()
    select_filter(page, "event", LONG_EVENT)
    select_filter(page, "scene", "coast")
    page.browser.refresh()
    page.wait_for_values(".filter.set span", [LONG_EVENT, "coast", "2023"])
    page.wait_for_values(".card .folder", [NESTED])
    assert page.evaluate_script(FIND_OVERFLOW) == []
    page.click(".card")
    page.click(".chip", LONG_EVENT)
    page.wait_for_values("[aria-pressed=true] span", [LONG_EVENT])
    assert page.evaluate_script(FIND_OVERFLOW) == []
    for _ in range(5):  # The chip, the album and three filters.
        page.browser.back()
    page.wait_for_values(".heading p", ["4 albums · 12 photos"])

    select_filter(page, "scene", "forest")
    page.wait_for_values(".item strong", [SKIING, "March", COAST])
    select_filter(page, "event", "wedding")
    page.wait_for_values(".heading p", ["Nothing fits these filters."])
    page.click("#tabs a", "Doubtful2")
    page.click(".filters button", "Clear")
    page.wait_for_values(".doubt strong", [COAST, SCANS])


def test_keyboard_opens_album_and_pages_through_photos(page, library):
    page.open(build_page_url(library))
    page.press_keys("/", "álps feb", Keys.ENTER)
    page.wait_for_values(".item strong", [SKIING])
    page.press_keys(*[Keys.TAB] * 4)
    wait_for_focus(page, SKIING)
    page.press_keys(Keys.ENTER)
    page.wait_for_values(".highlights img", ["4.jpg", "2.jpg", "3 #?%.jpg"], "alt")
    page.press_keys(Keys.TAB, Keys.ENTER)
    for name in ("4.jpg", "2.jpg", "3 #?%.jpg", "3 #?%.jpg"):  # Highlights, in their own order.
        wait_for_photo(page, name)
        page.press_keys(Keys.RIGHT)
    page.find_element("#details", "14 February 2024 at 11:00")
    page.wait_for_values("#announced", ["3 #?%.jpg · 3 of 3"])
    page.wait_for_values(f"{OPEN_PHOTO} img.pswp__img", [480], "naturalWidth")  # The original.
    page.press_keys("z")
    page.find_element(".pswp--zoomed-in")
    page.press_keys(Keys.ESCAPE)
    wait_for_focus(page, "3 #?%.jpg")
    page.press_keys(Keys.RIGHT, Keys.ENTER)
    wait_for_photo(page, "1.jpg")
    page.press_keys(Keys.RIGHT)
    wait_for_photo(page, "2.jpg")
    page.browser.back()
    wait_for_focus(page, "2.jpg")
    page.press_keys(Keys.ESCAPE)
    wait_for_focus(page, SKIING)


@parametrize_phone
def test_viewer_fills_phone_screen_and_url_survives_rebuild(page, library):
    page.open(f"{build_page_url(library)}#album=2024/Alps")
    page.click(".tile [alt='2.jpg']", kind="touch")
    wait_for_photo(page, "2.jpg")
    assert page.find_element(f"{OPEN_PHOTO} img.pswp__img").rect["width"] == pytest.approx(
        PHONE[0], abs=1
    )
    assert page.find_element("#stage").rect["height"] == PHONE[1]
    swipe = page.move_pointer_to("#stage", kind="touch").move_by_offset(170, 0).click_and_hold()
    for _ in range(14):  # Well over half of the screen, so that its speed does not matter.
        swipe.move_by_offset(-25, 0).pause(0.02)
    swipe.pause(0.5).release().perform()  # The viewer tracks the pointer once per animation frame.
    wait_for_photo(page, "3 #?%.jpg")
    third_thumbnail_key = library.photos["photo_hash"][2].as_py()[:16]
    page.wait_until(lambda: third_thumbnail_key in page.browser.current_url)
    address = page.browser.current_url

    build_page_url(replace(library, photos=library.photos[1:]))
    page.open(address)
    wait_for_photo(page, "3 #?%.jpg")
    build_page_url(replace(library, photos=library.photos[3:]))
    page.open(address)
    page.find_element("#message", "no longer here")
    page.wait_for_values("#viewer", [True], "hidden")

    shutil.rmtree(library.root.parent / "gallery/data")
    page.browser.refresh()
    page.find_element(".heading p", "copy that folder too")
    page.click(".back")
    page.find_element(".card", SKIING)


def test_lazy_grid_renders_visible_items_and_restores_scroll(page, library):
    build_page_url(library)
    template_row = library.photos.slice(0, 1).to_pylist()[0]
    sizes = {f"{'long/' * (index % 20)}{index:04}": 2 for index in range(400)} | {"z": 2500}
    photos = [
        # The hashes differ but have a common prefix, so the photos share a thumbnail.
        {**template_row, "album": name, "path": f"{name}/{index:04}.jpg"}
        | {"photo_hash": template_row["photo_hash"] + (str(index) if index else "")}
        for name, size in sizes.items()
        for index in range(size)
    ]
    # A photo that quick mode has not encoded, and that has no file.
    photos.append(create_photo_row("unseen.jpg", "z", photo_hash="0" * 64, label_source="inferred"))
    albums = [
        create_album_row(name, name[-4:], "skiing", 0.9, f"{name}/0000.jpg") for name in sizes
    ]
    page.open(build_page_url(create_gallery_library(library.root.parent, photos, albums)))
    page.find_element("#notices", "a sample")
    page.wait_for_values(".heading p", ["401 albums · 3,301 photos"])

    def scroll_to(selector, text=""):
        """Scroll to the element, and return its approximate top coordinate in the viewport."""
        page.wait_until(
            lambda: (
                page.evaluate_script("scrollBy(0, 1e6)") or text in str(page.get_values(selector))
            )
        )
        page.move_pointer_to(selector, text)
        page.evaluate_script("new Promise(done => setTimeout(done, 300))")
        return pytest.approx(get_element_top(selector, text), abs=2)

    def get_element_top(selector, text=""):
        return page.evaluate_script(
            "arguments[0].getBoundingClientRect().top", page.find_element(selector, text)
        )

    card = scroll_to(".card", "2,501 photos")
    assert len(page.get_values(".card")) <= 120
    page.click(".card", "2,501 photos")
    page.find_element("header.album", "2,501 photos · 2,500 shown")
    tile = scroll_to(last := ".tile [alt='2499.jpg']")
    assert len(page.get_values(".tile")) <= 180
    page.browser.refresh()
    assert get_element_top(last) == tile
    page.browser.back()
    assert get_element_top(".card", "2,501 photos") == card
    page.browser.refresh()
    assert get_element_top(".card", "2,501 photos") == card


def capture_open_photo(page):
    """Return a screenshot of the open photo, after waiting for its preview to load."""
    image = page.find_element(f"{OPEN_PHOTO} img.pswp__img")
    page.evaluate_script("new Promise(done => setTimeout(done, 400))")
    rendered_image = Image.open(io.BytesIO(image.screenshot_as_png)).convert("RGB")
    return np.asarray(rendered_image.resize((12, 12)), float)[2:-2, 2:-2]


def create_unusual_files(directory):
    """Write unusual images and two videos, and return each image's expected look by name."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    expected_images = {
        name: create_image(int(name[0]), (400, 600)) for name in ("1.webp", "2.png", "3.heic")
    }
    for name in ("1.webp", "2.png"):
        save_image(
            expected_images[name].transpose(Image.Transpose.ROTATE_90), directory / name, exif=exif
        )
    save_image(expected_images["3.heic"], directory / "3.heic")
    save_image(Image.new("RGBA", (600, 400)), directory / "4.png")
    (
        write_clip(directory / "5.webm", codec="libvpx-vp9"),
        write_clip(directory / "6.avi", [create_image(6)]),
    )
    return {**expected_images, "4.png": Image.new("RGB", (12, 12), "white")}


def assert_unusual_files_render(page, expected_images, full_resolution_names):
    page.wait_for_values(".tile .length", ["0:02", "0:02"])
    page.click(".tile")
    for name, expected_image in expected_images.items():
        wait_for_photo(page, name)
        if name in full_resolution_names:
            page.wait_until(
                lambda: page.get_values(f"{OPEN_PHOTO} img", "naturalHeight")[-1] >= 400
            )
        expected = np.asarray(expected_image.resize((12, 12)), float)[2:-2, 2:-2]
        assert np.abs(capture_open_photo(page) - expected).mean() < 8, name
        page.press_keys(Keys.RIGHT)
    page.wait_for_values(f"{OPEN_PHOTO} video", [96], "videoWidth")
    page.press_keys(Keys.RIGHT)
    page.find_element(OPEN_PHOTO, "cannot be played here")
    page.wait_for_values(f"{OPEN_PHOTO} img", [96], "naturalWidth")
    page.click(".pswp__button--close")
    page.wait_for_values("video", [])


def test_viewer_shows_rotated_transparent_and_video_files_from_disk(page, tmp_path):
    expected_images = create_unusual_files(tmp_path / "photos")
    rows = [
        create_photo_row(
            file.name,
            "v",
            photo_hash=compute_file_hash(file),
            duration=None if file.name in expected_images else 2,
        )
        for file in (tmp_path / "photos").iterdir()
    ]
    page.open(
        build_page_url(
            create_gallery_library(
                tmp_path, rows, [create_album_row("v", "Odd", "party", 1, "1.webp")]
            )
        )
        + "#album=v"
    )
    assert_unusual_files_render(page, expected_images, full_resolution_names={"2.png", "4.png"})


@parametrize_phone
def test_shared_page_opens_on_its_only_album(page, library, tmp_path):
    photos = library.photos[:4]
    for name, content in build_shared_page(photos, library.albums, "Skiing").items():
        (path := tmp_path / "shared" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    for key in photos["photo_hash"].to_pylist():
        for name, size in zip(get_shared_image_paths(key), [(60, 40), (600, 400)], strict=True):
            save_image(create_image(0, size), tmp_path / "shared" / name)
    page.open(path.as_uri())
    page.wait_for_values("h1", [SKIING])
    page.wait_for_values(".badge", ["skiing"])
    page.click(".tile")
    page.wait_for_values(f"{OPEN_PHOTO} img.pswp__img", [600], "naturalWidth")
    page.click(".pswp__button--details")
    page.find_element("#details", "Monday, 12 February 2024")
    assert page.get_values("#tabs a, .back, .mark, .edits, .path") == []

    page.open(build_page_url(create_gallery_library(tmp_path, [], [])))
    page.wait_for_values(".heading p", ["No photos yet."])


ROME, FLORIDA = "Rome, 10 August 2024", "Florida, 3 May 2023"
PARTY = "Party, 11 May 2019"


@pytest.fixture
def label_library(tmp_path, tmp_path_factory, tiny_model):
    """Label `tmp_path`/photos. Two directories share a title, and no album gets an event."""
    days = {"Rome": "20240810", "Florida": "20230503", "a/Party": "20190511", "b/Party": "20190511"}
    for seed, (directory, day) in enumerate(days.items()):
        for minute in range(30 if directory == "Rome" else 3):
            name = f"{directory}/IMG_{day}_{10 + seed}{minute:02}00.jpg"
            save_image(create_image(100 * seed + minute), tmp_path / "photos" / name)
    (events := tmp_path / "events.yaml").write_text("wedding: a bride\nhike: a path\nzoo: a lion")
    settings = {"backbone": str(tiny_model), "events": str(events), "min_evidence": 1}
    store = tmp_path_factory.getbasetemp() / "store of the page's tests"
    return lambda: make_results(tmp_path / "photos", tmp_path / "results", store=store, **settings)


def get_rome_selector(minute):
    return f".tile [alt='IMG_20240810_10{minute:02}00.jpg']"


def wait_for_message(page, text):
    page.find_element("#message", text)


def test_open_album_stays_open_when_its_name_is_reassigned(page, label_library):
    with serve_in_thread(label_library()) as address:
        page.open(f"{address}#album=Florida")
        page.click("header.album button", "Rename")
        page.press_keys("Rome", Keys.ENTER)
        page.wait_for_values("h1", ["Rome"])
        page.open(f"{address}#album=Rome")
        page.click("header.album button", "Rename")
        page.press_keys("Roma", Keys.ENTER)
        page.wait_for_values("h1", ["Roma"])
        page.click("#message button", "Undo")
        page.wait_for_values("h1", [ROME])
        page.click("header.album button", "Not an album")
        page.wait_for_values("h1", ["Timeline"])


@parametrize_viewports
def test_album_edits_apply_and_undo_restores_the_timeline(page, label_library):
    is_phone_viewport = page.evaluate_script("innerWidth") == PHONE[0]
    with serve_in_thread(library := label_library()) as address:
        page.open(address)
        before = page.get_values(".card")
        page.click(".card", ROME)
        if is_phone_viewport:
            page.click(".part button", "Select", kind="touch")
            for minute in (20, 21, 22):
                page.click(get_rome_selector(minute), kind="touch")
        else:
            page.click(get_rome_selector(20), modifier_key=Keys.SHIFT)
            page.click(get_rome_selector(22), modifier_key=Keys.SHIFT)
        page.find_element("#selection", "3 selected")
        assert page.evaluate_script(FIND_OVERFLOW) == []
        assert (scrolled := page.evaluate_script("scrollY")) > 0
        page.click("#selection button", "Move")
        page.press_keys("party may")
        page.wait_for_values(".choice strong", [PARTY, PARTY])
        assert page.evaluate_script(FIND_OVERFLOW) == []
        page.click(".choice", "b/Party")
        wait_for_message(page, f"Moved 3 photos to “{PARTY}”.")
        page.find_element("header.album", "27 photos")
        assert page.evaluate_script("scrollY") == pytest.approx(scrolled, abs=2)
        assert len(Client(library).get_photo_references("b/Party")) == 6

        page.click(get_rome_selector(19))  # After a move, the next photo is shown.
        if is_phone_viewport:
            page.click(".pswp__button--details")
        page.click("#details button", "Move")
        page.press_keys(MARKUP, Keys.ENTER)
        page.wait_for_values("#details h2", ["IMG_20240810_102300.jpg"])
        page.click("#details button", "Split here")
        wait_for_message(page, "starts a new album")
        page.click(".pswp__button--close")
        page.find_element("header.album", "19 photos")
        page.click("#message button", "Undo")
        page.find_element("header.album", "26 photos")

        page.click(".part button", "Select")
        page.click("#selection button", "Select all")
        page.click("#selection button", "Label")
        page.click(".options label", "Scene")
        page.click(".choice", "kitchen")
        wait_for_message(page, "26 photos: kitchen.")
        assert all(text.endswith("kitchen") for text in page.get_values(".tile"))
        page.click("header.album .label")
        page.press_keys("Oma wird 90", Keys.ENTER)
        page.wait_for_values("header.album .badge", ["Oma wird 90"])
        page.click("header.album button", "Rename")
        page.press_keys("=Roma <b>", Keys.ENTER)
        page.wait_for_values("h1", ["=Roma <b>"])

        page.click(".back")
        page.click(".card", FLORIDA)
        page.click("header.album button", "Merge")
        page.click(".choice", "=Roma <b>")
        page.wait_for_values("header.album .badge", ["Oma wird 90"])
        page.find_element("header.album", "29 photos")
        page.click(".tile", modifier_key=Keys.SHIFT)  # One of Florida's, and so not the cover.
        (cover,) = page.get_values(".tile:has(:checked) img", "src")
        page.click("#selection button", "Make cover")
        wait_for_message(page, "Cover set.")
        page.click(".back")
        assert (
            page.find_element(".card", "=Roma").find_element("tag name", "img").get_property("src")
            == cover
        )
        page.click(".card", MARKUP)
        page.click("header.album button", "Not an album")
        page.wait_for_values(".month", ["August1 photo"])

        page.click("#tabs a", "Corrections")
        page.find_element(".heading", "8 corrections")
        assert page.get_values("b, [src=x]") == []
        for remaining_count in range(7, 0, -1):
            page.click(".correction button")
            page.find_element(".heading", f"{remaining_count} correction")
            page.click_again()
            page.find_element("#message", "Undone")
        page.double_click(".correction button")
        page.find_element(".heading", "None yet")
        wait_for_message(page, "Undone")
        page.click("#tabs a", "Timeline")
        page.wait_for_values(".card", before)


FREEZE_POINTER_TIME = """void Object.defineProperty(
    PointerEvent.prototype, "timeStamp", {value: 0, configurable: true})"""
# Stretches a button over the viewport as soon as it exists, so that any further click hits it.
COVER_WITH_BUTTON = """void new MutationObserver(() => {
    const button = document.querySelector(`[data-key="${arguments[0]}"]`);
    if (button) Object.assign(button.style, {position: "fixed", inset: 0, zIndex: 1e6,
        width: "100vw", height: "100vh"});
}).observe(document.body, {childList: true, subtree: true})"""


@pytest.mark.parametrize(
    ("page", "pointer"), [(DESKTOP, "mouse"), (PHONE, "touch")], indirect=["page"]
)
def test_double_click_does_not_press_a_button_of_the_view_that_it_opens(
    page, pointer, label_library
):
    with serve_in_thread(library := label_library()) as address:
        for fragment, selector, button in (
            ("", ".card", "Not an album"),
            ("#album=Rome", get_rome_selector(5), "Take out"),
            ("#album=Rome", get_rome_selector(5), "Split here"),
        ):
            page.open(address + fragment)
            page.evaluate_script("document.getElementById('viewer').classList.add('detailed')")
            page.evaluate_script(COVER_WITH_BUTTON, button)
            # Under load, WebDriver's clicks exceed the double-click interval.
            page.evaluate_script(FREEZE_POINTER_TIME)
            page.click(selector, kind=pointer)
            page.find_element("button", button)
            page.click_nearby(20 if pointer == "touch" else 2, pointer)
            assert page.get_values("#message") == [""]
        assert len(Client(library).get_photo_references("Rome")) == 30
        page.evaluate_script("delete PointerEvent.prototype.timeStamp")
        page.click("button", "Split here", kind=pointer)
        wait_for_message(page, "starts a new album")


@parametrize_viewports
def test_page_names_changed_albums_and_accepts_a_suggestion(page, label_library, monkeypatch):
    similarities = np.array([1, 1, 0.6, 0.9])  # Florida, Rome, a/Party and b/Party.
    monkeypatch.setattr(
        correction_propagation,
        "compute_similarities",
        lambda _, examples: dict.fromkeys(examples, similarities),
    )
    with serve_in_thread(label_library()) as address:
        for name in ("Florida", "Rome"):
            page.open(f"{address}#album={name}")
            page.click("header.album .label")
            page.press_keys("iPhone day", Keys.ENTER)
            page.wait_for_values("header.album .badge", ["iPhone day"], "innerText")
        wait_for_message(page, f"Also changed: “{PARTY}”. 1 suggestion under Doubtful.")
        page.click("#tabs a", "Doubtful")
        page.wait_for_values(".doubt:has(.changed) .folder", ["b/Party"])
        page.find_element(".propagation", "suggest “iPhone day”")
        assert page.evaluate_script(FIND_OVERFLOW) == []
        page.click(".propagation button", "Accept")
        page.wait_for_values(".doubt .folder", ["b/Party"])
        page.click(".doubt .card")
        page.find_element(".propagation")
        page.click(".propagation button", "Revert")
        page.wait_for_values("header.album .badge", ["no known event"])
        page.wait_for_values(".propagation", [])


def test_page_corrects_searches_and_exports_during_external_changes(page, label_library, tmp_path):
    label_library()
    results = tmp_path / "results"
    with run_serve_command(results, "--no-browser", "--port", "0") as (server, address):
        page.open(f"{address}#view=doubtful")
        page.wait_for_values(".doubt strong", [ROME, FLORIDA, PARTY, PARTY])
        page.click(".chip", "No event")
        wait_for_focus(page, FLORIDA)
        page.click_again()
        wait_for_message(page, f"“{ROME}”: no event.")
        page.wait_for_values("#tabs a", ["Timeline", "Doubtful3", "Corrections"])
        page.browser.refresh()
        page.wait_for_values(".doubt strong", [FLORIDA, PARTY, PARTY])

        page.press_keys("/", "florida 2023")
        page.wait_for_values(".card strong", [FLORIDA])
        page.find_element(".card").send_keys(Keys.DOWN)
        page.press_keys(Keys.SPACE)
        page.find_element("#selection", "1 selected")
        page.press_keys("a", modifier_key=Keys.CONTROL)
        page.press_keys(*[Keys.TAB] * 6, Keys.ENTER)
        page.find_element("#question", "Export 3 photos")
        page.press_keys("nowhere", Keys.ENTER)
        page.find_element(".refusal", "absolute path")
        page.press_keys("a", modifier_key=Keys.CONTROL)
        page.press_keys(str(tmp_path / "book"), Keys.TAB, "2", Keys.ENTER)
        wait_for_message(page, "book")
        assert [file.name[:12] for file in tmp_path.glob("book/**/*.jpg")] == ["IMG_20230503"] * 2
        page.click(".card")
        page.click("header.album button", "Export")
        page.press_keys(str(tmp_path / "to give"))
        page.click(".options label", "A page to share")
        page.click(".sheet .primary")
        wait_for_message(page, "to give")

        run = acquire_results_lock(results)
        page.find_element("#progress", "Updating the library")
        page.click("header.album button", "Rename")
        page.press_keys("Keys", Keys.ENTER)
        page.wait_for_values("h1", ["Keys"])
        run.close()
        page.wait_for_values("#progress", [""])

        corrections_csv = (results / "corrections.csv").read_bytes()
        (results / "corrections.csv").write_bytes(corrections_csv.replace(b"event", b"evnet"))
        page.find_element("#trouble", "evnet")
        (results / "corrections.csv").write_bytes(corrections_csv.replace(b"Keys", b"Miami"))
        page.wait_for_values("h1", ["Miami"])
        page.wait_for_values("#trouble", [""])

        server.kill()
        page.find_element("#trouble", "albumevents serve")
        page.click("header.album button", "Not an album")
        page.find_element("#message.failed", "does not respond")
    page.open((tmp_path / "to give/index.html").as_uri())
    page.wait_for_values("h1", [FLORIDA])
    page.wait_until(lambda: page.get_values(".tile img", "naturalWidth") == [96] * 3)


def test_viewer_loads_previews_and_videos_from_server(page, label_library, tmp_path):
    expected_images = create_unusual_files(tmp_path / "photos/Odd")
    with serve_in_thread(label_library()) as address:
        page.open(f"{address}#album=Odd")
        assert_unusual_files_render(page, expected_images, full_resolution_names=expected_images)


def test_page_restores_and_discards_rows_deleted_from_corrections_csv(
    page, label_library, tmp_path
):
    client, csv_path = Client(library := label_library()), tmp_path / "results/corrections.csv"
    client.add_correction("rename", album=client.get_album_reference("Florida"), name="Miami")
    opened_version = csv_path.read_bytes()
    client.add_correction("hide", photos=client.get_photo_references("Rome")[:2])
    with serve_in_thread(library) as address:
        page.open(address)
        for label, message, photo_count in (
            ("Restore", "Restored.", 28),
            ("Discard", "Discarded.", 30),
        ):
            csv_path.write_bytes(opened_version)
            library.get_current_view()
            page.find_element("#lost", "2 photos are no longer hidden.")
            page.click("#lost button", label)
            wait_for_message(page, message)
            assert client.get("status")["lost_corrections"] is None
            assert len(client.get_photo_references("Rome")) == photo_count
            page.wait_for_values("#lost", [""])
