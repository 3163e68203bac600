// Render the view of the current route, and initialize the page.
"use strict";

const viewState = { address: null, version: null, group: null, photos: [], highlights: [] };
// The scroll state of each list view, by URL, from when an album was opened.
const listScrollStates = new Map();
let latestRequestId = 0;

/** Return the only group of a shared page, or false. */
const getSingleSharedGroup = () => isShared && library.groups.length === 1 && library.groups[0];

function buildView(routeParameters) {
  const group =
    library.byName.get(routeParameters.album) ??
    library.groups.find((item) => !isAlbum(item) && item.month === routeParameters.month) ??
    getSingleSharedGroup();
  if (group) return buildGroupView(group, routeParameters);
  if ("album" in routeParameters || "month" in routeParameters) {
    const text = "It has been renamed or merged, or its photos are elsewhere now.";
    return {
      content: [
        renderBackLink(routeParameters),
        renderHeading("This album is no longer here", text),
      ],
    };
  }
  if (routeParameters.find) return buildSearchView(routeParameters);
  if (routeParameters.view === "corrections" && isLive) return buildCorrectionsView();
  return routeParameters.view === "doubtful" && !isShared
    ? buildDoubtfulView(routeParameters)
    : buildTimelineView(routeParameters);
}

async function renderRoute() {
  const request = ++latestRequestId;
  const [url, { version }] = [buildUrl(NO_PHOTO), library];
  if (url !== viewState.address || version !== viewState.version || viewState.failed) {
    reusableImages = new Map(queryAll("#view img").map((image) => [image.dataset.id, image]));
    getById("view").ariaBusy = true;
    const view = await buildView(parseRoute());
    if (request !== latestRequestId) return;
    const emptyState = { group: null, photos: [], highlights: [], failed: false };
    replaceView({ ...emptyState, ...view, address: url, version });
    reusableImages.clear();
  }
  getById("view").ariaBusy = false;
  const { photo, among } = parseRoute();
  if (!viewState.failed)
    viewer.showPhoto(among === "highlights" ? viewState.highlights : viewState.photos, photo);
}

function replaceView({ content, ...next }) {
  const [previousState, view] = [{ ...viewState }, getById("view")];
  const isRedrawn = next.address === previousState.address;
  const isFiltered = !isRedrawn && next.group && next.group === previousState.group;
  const isReturn = !isRedrawn && previousState.group && !next.group;
  const savedScrollState =
    getSavedScrollState(next.address) ??
    (isReturn ? listScrollStates.get(next.address) : undefined);
  const getChipsTop = () => view.querySelector(".only")?.getBoundingClientRect().top ?? 0;
  const [scrollState, previousChipsTop] = [getScrollState(), getChipsTop()];
  const hadFocus = view.contains(document.activeElement);
  const cardsBefore = queryAll(".doubt").findIndex((card) => card.contains(document.activeElement));
  if (!previousState.group) listScrollStates.set(previousState.address, scrollState);

  Object.assign(viewState, next);
  renderNavigation();
  const keptFocus = preserveFocus(view, () =>
    renderView(
      content,
      isRedrawn || (isFiltered && !savedScrollState) ? scrollState : savedScrollState,
    ),
  );
  // Compensate for the highlights, which a filter removes.
  if (isFiltered && !savedScrollState) scrollBy(0, getChipsTop() - previousChipsTop);
  if (isRedrawn) selection.render();
  else selection.clear();
  const title = Object.assign(view.querySelector("h1"), { tabIndex: -1 });
  document.title = joinWithDots(title.textContent, library.name);
  saveScrollState();

  const isTyping = document.activeElement === getById("search").find;
  if (!isTyping) getById("search").find.value = parseRoute().find ?? "";
  if (isTyping || keptFocus || (isRedrawn ? !hadFocus : previousState.address === null)) return;
  const focusOptions = { preventScroll: true };
  (queryAll(".doubt .item")[cardsBefore] ?? title).focus(focusOptions);
  const isPreviousGroup = (item) =>
    item.album === previousState.group.album && item.month === previousState.group.month;
  if (isReturn) focusItem((item) => item.pieces && isPreviousGroup(item), focusOptions);
}

function renderNavigation() {
  const { view = null, find } = parseRoute();
  const renderTab = (name, text, count) => {
    const href = buildUrl({ ...NO_GROUP, find: null, all: null, view: name });
    const attributes = { href, "aria-current": name === view && !find && "page", "data-key": text };
    return createElement(
      "a",
      attributes,
      text,
      count > 0 && createElement("span.count", {}, formatNumber(count)),
    );
  };
  const tabs = [
    renderTab(null, "Timeline"),
    renderTab("doubtful", "Doubtful", getDoubtfulAlbums().length),
    isLive && renderTab("corrections", "Corrections"),
  ];
  preserveFocus(getById("tabs"), () => setChildren(getById("tabs"), !isShared && tabs));
  const notices = [
    library.synthetic && "This demo shows synthetic drawings.",
    library.groups.some((group) => group.unseen) &&
      "Quick mode: this page shows a sample of each album. Run without it to see every photo.",
    library.mode === "disk" &&
      (view === "doubtful" || find) &&
      "This page is for looking. To correct albums, or to search what the photos show, run " +
        "“albumevents serve”.",
  ];
  setChildren(
    getById("notices"),
    notices.map((text) => text && createElement("p.notice", {}, text)),
  );
}

/** Return the handler for a key event at the current focus, or a falsy value. */
function getKeyAction({ key, target, ctrlKey, metaKey, altKey, shiftKey }) {
  if (altKey || getById("sheet").open || target.matches("input:not(.pick), select")) return null;
  if (ctrlKey || metaKey) {
    const undo = getById("message").querySelector(".undo");
    const canSelect = isLive && viewState.photos.length > 0 && !viewer.swipe;
    return { z: undo && (() => undo.click()), a: canSelect && (() => selection.selectAll()) }[key];
  }
  if (viewer.swipe) return key === "i" && (() => viewer.toggleDetails());
  if (key === "/") return () => getById("search").find.select();
  // Skip the remaining tiles, which the arrow keys reach.
  if (key === "Tab" && !shiftKey && selection.active && target.matches(".tile *")) {
    return () => getById("selection").querySelector("button").focus();
  }
  if (key === "Escape" && selection.active) return () => selection.clear();
  if (key === "Escape" && viewState.group) return () => navigateTo(buildUrl(NO_GROUP));
  return (
    key.startsWith("Arrow") &&
    target.matches(".item") &&
    (() => findAdjacentItem(target, key)?.focus())
  );
}

function handleKeyDown(event) {
  const action = !event.defaultPrevented && getKeyAction(event);
  if (!action) return;
  event.preventDefault();
  action();
}

document.body.classList.add(library.mode);
getById("brand").textContent = library.name;
getById("search").hidden = Boolean(getSingleSharedGroup());
getById("viewer").classList.toggle("detailed", !isShared && innerWidth >= 1000);
setUpSearch();
history.scrollRestoration = "manual";
addEventListener("popstate", () => {
  getById("sheet").close();
  getById("search").find.value = parseRoute().find ?? "";
  renderRoute();
});
addEventListener("scroll", debounce(100, saveScrollState));
addEventListener("beforeunload", saveScrollState);
addEventListener("pointerdown", trackPress, { capture: true });
addEventListener("pointercancel", () => (lastPress = null)); // A scroll is no first tap.
addEventListener("click", cancelRepeatedClick, { capture: true });
addEventListener("click", followLink);
addEventListener("keydown", handleKeyDown);
renderRoute();
if (isLive) runPollLoop();
