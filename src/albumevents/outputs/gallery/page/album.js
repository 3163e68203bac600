// The page of an album, or of a month's photos that are in no album.
"use strict";

const HIGHLIGHTS_PER_ROW = 4;

const getPhotoLabels = (photo) => ["event", "scene"].map((field) => getPhotoLabel(photo, field));
const hasDoubtfulLabel = (photo) => getPhotoLabels(photo).some((label) => label.doubtful);

function renderPhotoLink(photo, among, ...content) {
  const href = buildUrl({ photo: getPhotoId(photo), among });
  const length =
    isVideo(photo) && createElement("small.length", { title: "Video" }, formatDuration(photo));
  return createElement(
    "a.photo.item",
    { href, "data-key": `${among} ${getPhotoId(photo)}` },
    content,
    length,
  );
}

function renderTile(photo) {
  const labels = isShared ? [] : getPhotoLabels(photo);
  // Omit the album's own event.
  const isInformative = ({ field, name }) => isNamed(name) && name !== viewState.group?.[field];
  const labelText = joinWithDots(...labels.filter(isInformative).map(({ name }) => name));
  const renderMark = (kind, title) => createElement(`i.mark.${kind}`, { role: "img", title });
  const open = renderPhotoLink(
    photo,
    null,
    renderThumbnail(getPhotoId(photo), getFileName(photo)),
    labelText && createElement("small.labels", {}, labelText),
    hasDoubtfulLabel(photo) && renderMark("doubtful", "Doubtful"),
  );
  const element = createElement("div.tile", {}, open);
  if (isLive) makeSelectable(element, open, photo);
  return element;
}

function renderPhotoSection(photos, ...controls) {
  const select =
    isLive && photos.length > 0 && createButton("Select", () => selection.render(true));
  return [
    createElement("header.part", {}, createElement("h2", {}, "Photos"), select),
    controls,
    photos.length
      ? createLazyGrid("photos", photos, renderTile)
      : createElement("p.soft", {}, "There is none."),
  ];
}

function renderHighlightSection(highlights) {
  const renderPicture = (photo) =>
    upgradeToPreview(
      renderThumbnail(getPhotoId(photo), getFileName(photo), `sharp ${getPhotoId(photo)}`),
      photo,
    );
  const links = highlights.map((photo) =>
    renderPhotoLink(photo, "highlights", renderPicture(photo)),
  );
  const rows = [];
  // Balance the rows. The best photos go in the shortest row, where they are largest.
  for (
    let remainingCount = Math.ceil(links.length / HIGHLIGHTS_PER_ROW);
    remainingCount > 0;
    remainingCount--
  ) {
    rows.push(createElement("div", {}, links.splice(0, Math.floor(links.length / remainingCount))));
  }
  return [
    createElement("header.part", {}, createElement("h2", {}, "Highlights")),
    createElement("div.highlights", {}, rows),
  ];
}

/** Render a filter chip for each year, event and scene that only some of `photos` have. */
function renderFilterChips(group, photos, routeParameters) {
  const kinds = {
    unsure: [(photo) => (hasDoubtfulLabel(photo) ? ["1"] : []), () => "Doubtful"],
    in: [(photo) => [getYear(photo.taken)], formatYear],
    of: [(photo) => (photo.event ? [photo.event] : []), (name) => formatLabelName("event", name)],
    shows: [(photo) => [...new Set(getScenes(photo))].filter(isNamed), String],
  };
  const renderChip = (key, text, count, isChosen, url) =>
    createElement(
      "button.chip",
      {
        "aria-pressed": String(isChosen),
        "data-key": `${key} ${text}`,
        onclick: () => navigateTo(url),
      },
      renderName(text),
      createElement("small", {}, formatNumber(count)),
    );
  const chips = Object.entries(kinds).flatMap(([key, [getValues, text]]) => {
    const counts = new Map(key in routeParameters ? [[routeParameters[key], 0]] : []);
    for (const value of photos.flatMap(getValues)) counts.set(value, (counts.get(value) ?? 0) + 1);
    return [...counts]
      .filter(([value, count]) => count < photos.length || value === routeParameters[key])
      .sort((a, b) => b[1] - a[1])
      .map(([value, count]) => {
        const isChosen = value === routeParameters[key];
        const url = buildGroupUrl(group, { [key]: isChosen ? null : value });
        return renderChip(key, text(value), count, isChosen, url);
      });
  });
  const isWhole = !Object.keys(kinds).some((key) => key in routeParameters);
  const allChip = renderChip("all", "All", photos.length, isWhole, buildGroupUrl(group));
  const attributes = { role: "group", "aria-label": "Show only" };
  return chips.length > 0 && createElement("div.chips.only", attributes, allChip, chips);
}

function renderAlbumHeader(album) {
  const size = [
    formatCount(getPhotoCount(album), "photo"),
    album.unseen && `${formatNumber(album.photos)} shown`,
  ];
  const event = renderBadge(getAlbumLabel(album));
  const attributes = {
    title: "Change the event",
    "data-key": "event",
    onclick: () => labelAlbum(album),
  };
  return [
    createElement(
      "div",
      {},
      createElement("h1", {}, album.title),
      createElement("p.soft", {}, joinWithDots(...size, formatDateRange(album), album.place)),
      renderAlbumPath(album),
      createElement(
        "div.event",
        {},
        isLive
          ? createElement(
              "button.label.edits",
              attributes,
              event,
              createElement("span", {}, "Change…"),
            )
          : event,
        isLive && album.doubtful && renderEventButtons(album, false),
      ),
      renderPropagation(album),
    ),
    isLive &&
      createElement(
        "div.actions.edits",
        {},
        createButton("Rename…", () => renameAlbum(album)),
        createButton("Merge…", () => mergeAlbum(album)),
        createButton("Export…", () => openExportDialog(quoteText(album.title), album)),
        createButton("Not an album", () => dissolveAlbum(album)),
      ),
  ];
}

function renderMonthHeader(group) {
  const text = `${formatCount(group.photos, "photo")} in no album`;
  return createElement(
    "div",
    {},
    createElement("h1", {}, formatMonth(group)),
    createElement("p.soft", {}, text),
  );
}

function renderBackLink({ view, find }) {
  const text = find ? "Search" : view === "doubtful" ? "Doubtful albums" : "Timeline";
  return !getSingleSharedGroup() && createElement("a.back", { href: buildUrl(NO_GROUP) }, text);
}

function buildLoadErrorView(group, routeParameters) {
  const text = isLive
    ? "The server has not sent these photos."
    : "The file that lists these photos is not in the gallery’s data folder. If this gallery is " +
      "a copy, copy that folder too. If it was rebuilt since you opened it, reload the page.";
  return {
    group,
    content: [renderBackLink(routeParameters), renderHeading(getGroupTitle(group), text)],
    failed: true,
  };
}

async function buildGroupView(group, routeParameters) {
  const allPhotos = await loadPhotos(group).catch(() => null);
  if (!allPhotos) return buildLoadErrorView(group, routeParameters);
  const filters = {
    event: routeParameters.of,
    scene: routeParameters.shows,
    year: routeParameters.in,
  };
  const photos = allPhotos.filter(
    (photo) =>
      matchesFilters(photo, filters) && (!routeParameters.unsure || hasDoubtfulLabel(photo)),
  );
  const highlights = allPhotos
    .filter((photo) => photo.highlight)
    .sort((a, b) => a.highlight - b.highlight);
  const content = [
    renderBackLink(routeParameters),
    createElement(
      "header.album",
      {},
      isAlbum(group) ? renderAlbumHeader(group) : renderMonthHeader(group),
    ),
    highlights.length > 0 &&
      photos.length === allPhotos.length &&
      renderHighlightSection(highlights),
    renderPhotoSection(photos, renderFilterChips(group, allPhotos, routeParameters)),
  ];
  return { group, first: allPhotos[0], photos, highlights, content };
}
