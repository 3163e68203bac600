// The full-screen photo viewer and its details panel. PhotoSwipe pans and zooms.
"use strict";

// PhotoSwipe needs a size before an image loads. Only the aspect ratio matters.
const NOMINAL_LONG_SIDE_PIXELS = 4000;
// The height of a video's controls, where a drag is a seek.
const VIDEO_CONTROLS_PIXELS = 80;
const SOURCE_DESCRIPTIONS = {
  inferred: "Inferred in quick mode, from photos taken near it",
  seed: "Clear from the photo itself",
  propagated: "Taken from photos like it",
  classifier: "Judged from the photo alone",
};

const viewer = {
  swipe: null,
  photos: [],
  /** The photo id in the URL when it was last read or written. */
  id: null,

  getCurrentPhoto() {
    return this.photos[this.swipe.currIndex];
  },

  /** Show the photo `id` among `photos`, or close the viewer if it is not among them. */
  showPhoto(photos, id) {
    const joinIds = (items) => items.map(getPhotoId).join();
    const isSame = this.swipe && id === this.id;
    if (isSame && joinIds(photos) === joinIds(this.photos)) {
      this.photos = photos;
      return this.renderDetails();
    }
    let index = photos.findIndex((photo) => getPhotoId(photo) === id);
    // A correction removed the current photo, so show the next.
    if (index < 0 && isSame) index = Math.min(this.swipe.currIndex, photos.length - 1);
    if (index >= 0) return this.open(photos, index);
    if (id && !isSame) showMessage("That photo is no longer here.");
    this.close();
    if (id) history.replaceState({ ...history.state, fromGrid: false }, "", buildUrl(NO_PHOTO));
  },

  open(photos, index) {
    const [previousSwipe, stage] = [this.swipe, getById("stage")];
    this.setOpen(true);
    const swipe = new PhotoSwipe({
      dataSource: photos.map((photo) => ({ photo, type: isVideo(photo) ? "video" : "html" })),
      index,
      appendToEl: stage,
      getViewportSizeFn: () => ({ x: stage.clientWidth, y: stage.clientHeight }),
      secondaryZoomLevel: ({ fit }) => 2.5 * fit,
      maxZoomLevel: ({ fit }) => 6 * fit,
      showHideAnimationType: "none",
      bgOpacity: 1,
      loop: false,
      trapFocus: false,
      returnFocus: false,
      indexIndicatorSep: " of ",
    });
    Object.assign(this, { swipe, photos, id: parseRoute().photo });
    previousSwipe?.destroy();
    registerMediaHandlers(swipe);
    swipe.on("uiRegister", () => swipe.ui.registerElement(DETAILS_BUTTON));
    swipe.on("change", () => swipe === this.swipe && this.renderDetails());
    swipe.on("close", () => swipe === this.swipe && this.closeAndNavigate());
    swipe.on("keydown", (event) => {
      const { key, target } = event.originalEvent;
      const isForVideo = target.matches("video") && key !== "Escape";
      if (key === "Tab" || isForVideo || getById("sheet").open) event.preventDefault();
    });
    swipe.init();
    swipe.element.removeAttribute("role"); // `#viewer` is the dialog, since it includes the details.
    this.setDetails(getById("viewer").matches(".detailed"));
    if (!getById("viewer").contains(document.activeElement)) getById("viewer").focus();
  },

  renderDetails() {
    const panel = getById("details");
    const hadFocus = panel.contains(document.activeElement);
    if (
      !preserveFocus(panel, () => setChildren(panel, renderPhotoDetails(this.getCurrentPhoto()))) &&
      hadFocus
    ) {
      getById("viewer").focus();
    }
    const positionText = `${this.swipe.currIndex + 1} of ${this.photos.length}`;
    getById("announced").textContent = joinWithDots(
      getFileName(this.getCurrentPhoto()),
      positionText,
    );
    syncViewerUrl();
  },

  setDetails(isShown) {
    getById("viewer").classList.toggle("detailed", isShown);
    this.swipe.element.querySelector(".pswp__button--details").ariaExpanded = isShown;
    this.swipe.updateSize(true);
  },

  toggleDetails() {
    this.setDetails(!getById("viewer").matches(".detailed"));
  },

  setOpen(isOpen) {
    getById("viewer").hidden = !isOpen;
    getById("page").inert = getById("selection").inert = isOpen;
  },

  close() {
    if (!this.swipe) return;
    const [swipe, id] = [this.swipe, getPhotoId(this.getCurrentPhoto())];
    const wasHighlight = this.photos === viewState.highlights;
    this.swipe = null;
    swipe.destroy();
    this.setOpen(false);
    if (wasHighlight)
      queryAll(".highlights a")
        .find((item) => item.dataset.key.endsWith(id))
        ?.focus();
    else focusItem((item) => item.photo_hash?.startsWith(id));
  },

  closeAndNavigate() {
    this.close();
    if (history.state?.fromGrid) history.back();
    else navigateTo(buildUrl(NO_PHOTO), { replace: true });
  },
};

// Browsers throttle history updates below the key repeat rate.
const syncViewerUrl = debounce(60, () => {
  if (!viewer.swipe || parseRoute().photo !== viewer.id) return;
  viewer.id = getPhotoId(viewer.getCurrentPhoto());
  history.replaceState(history.state, "", buildUrl({ photo: viewer.id }));
});

const DETAILS_BUTTON = {
  name: "details",
  title: "Details (i)",
  order: 15,
  isButton: true,
  html: "<span aria-hidden='true'>i</span>",
  onClick: () => viewer.toggleDetails(),
};

/** Fill each slide once its thumbnail gives the aspect ratio, and then load its preview. */
function registerMediaHandlers(swipe) {
  swipe.on("contentInit", ({ content: { data, index } }) => {
    if (data.type !== "html") return;
    const image = createElement("img", { src: getThumbnailUrl(getPhotoId(data.photo)) });
    image.onload = image.onerror = () => {
      if (swipe !== viewer.swipe || data.type !== "html") return;
      const [x, y] = [image.naturalWidth || 4, image.naturalHeight || 3];
      const [width, height] = [x, y].map(
        (side) => (side * NOMINAL_LONG_SIDE_PIXELS) / Math.max(x, y),
      );
      const src = image.naturalWidth ? image.src : getPreviewUrl(data.photo) || image.src;
      Object.assign(data, { type: "image", src, width, height, alt: getFileName(data.photo) });
      swipe.refreshSlideContent(index);
    };
  });
  swipe.on("contentAppendImage", ({ content }) =>
    upgradeToPreview(content.element, content.data.photo),
  );
  swipe.on("contentLoad", (event) => {
    if (event.content.type !== "video") return;
    event.preventDefault();
    event.content.element = createElement(
      "div.pswp__content.player",
      {},
      renderVideoPlayer(event.content.data.photo),
    );
  });
  swipe.on("contentDeactivate", ({ content }) => content.element?.querySelector("video")?.pause());
  swipe.on("pointerDown", (event) => {
    const { target, clientY } = event.originalEvent;
    const isSeek =
      target.matches("video") &&
      clientY > target.getBoundingClientRect().bottom - VIDEO_CONTROLS_PIXELS;
    if (isSeek) event.preventDefault();
  });
}

/** Render a video element, which falls back to a still image if it cannot be played. */
function renderVideoPlayer(photo) {
  const still = renderThumbnail(getPhotoId(photo), getFileName(photo));
  const note = createElement("p", {}, "This video cannot be played here.");
  const showFallback = () => video.replaceWith(upgradeToPreview(still, photo), note);
  const video = createElement("video", {
    src: getOriginalUrl(photo),
    poster: still.src,
    "aria-label": getFileName(photo),
    controls: "",
    playsinline: "",
    preload: "metadata",
    onerror: showFallback,
    // A browser that lacks the picture's codec would play the sound alone.
    onloadedmetadata: () => video.videoWidth || showFallback(),
  });
  return video;
}

function renderLabelSection(photo, field) {
  const label = getPhotoLabel(photo, field);
  const otherScenes = field === "scene" && photo.other_scenes?.replaceAll("|", ", ");
  const onclick = () => labelPhotos([photo], field);
  const attributes = { title: `Change the ${field}`, "data-key": field, onclick };
  return createElement(
    "section",
    {},
    createElement("h3", {}, field),
    isLive
      ? createElement(
          "button.label.edits",
          attributes,
          renderBadge(label),
          createElement("span", {}, "Change…"),
        )
      : renderBadge(label),
    createElement(
      "small",
      {},
      joinWithDots(
        isNamed(label.name) && SOURCE_DESCRIPTIONS[label.source],
        otherScenes && `Also ${otherScenes}`,
      ),
    ),
  );
}

function renderPhotoDetails(photo) {
  const album = library.byName.get(photo.album);
  const taken = photo.taken ? DATE_TIME_FORMAT.format(parseDate(photo.taken)) : "Undated";
  if (isShared)
    return createElement(
      "header",
      {},
      createElement("h2", {}, album?.title),
      createElement("p.soft", {}, taken),
    );
  const summary = joinWithDots(
    isVideo(photo) && `Video, ${formatDuration(photo)}`,
    photo.junk && `Taken for a ${photo.junk}`,
    album?.cover.path === photo.path && "Cover",
    photo.highlight && `Highlight ${photo.highlight}`,
    photo.importance !== null && `Importance ${formatPercent(photo.importance)}`,
  );
  const original = { href: getOriginalUrl(photo), target: "_blank", "data-key": "original" };
  return [
    createElement(
      "header",
      {},
      createElement("h2", {}, getFileName(photo)),
      createElement("p.soft", {}, joinWithDots(taken, photo.place)),
      createElement("small", {}, summary),
      createElement("a.path", original, insertWordBreaks(photo.path)),
    ),
    renderLabelSection(photo, "event"),
    renderLabelSection(photo, "scene"),
    createElement(
      "section",
      {},
      createElement("h3", {}, "album"),
      album
        ? createElement("a.path", { href: buildGroupUrl(album) }, album.title)
        : createElement("p", {}, "In no album"),
      isLive && createElement("div.actions.edits", {}, renderPhotoActions([photo])),
    ),
  ];
}
