// The selection of photos in the current view, and its toolbar.
"use strict";

const selection = {
  /** Whether a click on a photo selects it instead of opening it. */
  active: false,
  paths: new Set(),
  /** The path of the photo at which a range selection starts. */
  anchor: null,

  getSelectedPhotos() {
    return viewState.photos.filter((photo) => this.paths.has(photo.path));
  },

  /** Toggle `photo`. With `asRange`, give all photos from the anchor to it the same state. */
  toggle(photo, asRange) {
    const findIndex = (path) => viewState.photos.findIndex((item) => item.path === path);
    const to = findIndex(photo.path);
    const from = asRange && findIndex(this.anchor) >= 0 ? findIndex(this.anchor) : to;
    const method = this.paths.has(photo.path) ? "delete" : "add";
    for (const item of viewState.photos.slice(Math.min(from, to), Math.max(from, to) + 1)) {
      this.paths[method](item.path);
    }
    this.anchor = photo.path;
    this.render(true);
  },

  selectAll() {
    this.paths = new Set(viewState.photos.map((photo) => photo.path));
    this.render(true);
  },

  clear() {
    this.paths.clear();
    this.anchor = null;
    this.render(false);
  },

  render(active = this.active) {
    this.active = active;
    document.body.classList.toggle("selecting", active);
    for (const box of queryAll(".pick")) box.checked = this.paths.has(box.value);
    const bar = getById("selection");
    const hadFocus = bar.contains(document.activeElement);
    if (
      preserveFocus(bar, () =>
        setChildren(bar, active && renderSelectionBar(this.getSelectedPhotos())),
      )
    )
      return;
    const isInSight = (item) => item.getBoundingClientRect().top > 0;
    if (hadFocus) queryAll(".tile .item").find(isInSight)?.focus({ preventScroll: true });
  },
};

function renderSelectionBar(photos) {
  return [
    createElement(
      "div.summary",
      {},
      createCloseButton("Stop selecting", () => selection.clear()),
      createElement(
        "strong",
        {},
        photos.length ? `${formatNumber(photos.length)} selected` : "Select photos",
      ),
      photos.length < viewState.photos.length &&
        createButton("Select all", () => selection.selectAll(), "button.quiet"),
    ),
    photos.length > 0 &&
      createElement(
        "div.actions.edits",
        {},
        createButton("Label…", () => labelPhotos(photos, "event")),
        renderPhotoActions(photos),
        createButton("Export…", () =>
          openExportDialog(formatCount(photos.length, "photo"), photos),
        ),
      ),
  ];
}

/** Add a checkbox to `tile`, and make its link `open` toggle `photo` while selecting. */
function makeSelectable(tile, open, photo) {
  const togglePhoto = (event) => selection.toggle(photo, event.shiftKey);
  const createToggleHandler = (when) => (event) => {
    if (!when(event)) return;
    event.preventDefault();
    togglePhoto(event);
  };
  open.onclick = createToggleHandler((event) => selection.active || event.shiftKey);
  open.onkeydown = createToggleHandler((event) => event.key === " ");
  const box = createElement("input.pick", {
    type: "checkbox",
    value: photo.path,
    tabindex: -1,
    checked: selection.paths.has(photo.path),
    "aria-label": `Select ${getFileName(photo)}`,
    onclick: togglePhoto,
  });
  tile.append(box);
}
