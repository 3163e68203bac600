// The timeline of albums by year, and the view of doubtful albums.
"use strict";

const getDoubtfulAlbums = () =>
  library.albums.filter((album) => album.doubtful || album.suggested_event || album.replaced_event);

/** Return a sentence on how corrections of similar albums affect an album, or undefined. */
function describePropagation({ suggested_event, replaced_event }) {
  if (suggested_event) return `Your corrections suggest ${quoteText(suggested_event)}.`;
  if (!replaced_event) return undefined;
  return `Your corrections of similar albums changed it from ${formatLabelName("event", replaced_event)}.`;
}

/** Render the suggested or propagated event of `album`, with buttons to confirm or reject it. */
function renderPropagation(album) {
  const text = describePropagation(album);
  if (!text) return null;
  const event = album.suggested_event ?? album.event;
  const renderButton = (label, negate) =>
    createElement(
      "button.chip",
      {
        onclick: () => submitAlbumEvent(album, event, negate),
        "data-key": `${album.album} ${label}`,
      },
      label,
    );
  const labels = album.suggested_event ? ["Accept", "Dismiss"] : ["Keep", "Revert"];
  const buttons = [renderButton(labels[0], false), renderButton(labels[1], true)];
  return createElement(
    "div.propagation",
    { role: "group", "aria-label": album.title },
    createElement("span", {}, text),
    isLive && createElement("div.chips.edits", {}, buttons),
  );
}

function formatMatchCount(group, { count }) {
  const totalText = formatCount(getPhotoCount(group), "photo");
  return count === getPhotoCount(group) ? totalText : `${formatNumber(count)} of ${totalText}`;
}

function renderAlbumCard(album, match, pictures = [match.picture]) {
  const dates =
    album.start && !album.title.includes(getYear(album.start)) && formatDateRange(album);
  return createElement(
    "a.card.item",
    { href: buildGroupUrl(album, match.within), "data-key": `album ${album.album}` },
    createElement(
      "span.cover",
      {},
      pictures.map((id) => renderThumbnail(id)),
      createElement("span.over", {}, renderBadge(getAlbumLabel(album))),
    ),
    createElement(
      "span.caption",
      {},
      createElement("strong", {}, album.title),
      createElement("small", {}, joinWithDots(formatMatchCount(album, match), dates)),
      renderAlbumPath(album),
      album.replaced_event && createElement("small.changed", {}, "Changed by your corrections"),
    ),
  );
}

function renderMonthCard(group, match) {
  return createElement(
    "a.month.item",
    { href: buildGroupUrl(group, match.within), "data-key": `month ${group.month}` },
    renderThumbnail(match.picture),
    createElement(
      "span.caption",
      {},
      createElement("strong", {}, formatMonth(group).replace(/ \d+$/, "")),
      createElement("small", {}, formatMatchCount(group, match)),
    ),
  );
}

/** Render buttons for the two best guesses, for no event and, if `isInList`, for any other. */
function renderEventButtons(album, isInList = true) {
  const renderButton = (text, onclick) =>
    createElement(
      "button.chip",
      { onclick, "data-key": `${album.album} is ${text}` },
      renderName(text),
    );
  return createElement(
    "div.chips.answers.edits",
    { role: "group", "aria-label": `${album.title} is` },
    [album.best_guess, album.runner_up]
      .filter(Boolean)
      .map((name) => renderButton(name, () => submitAlbumEvent(album, name))),
    renderButton("No event", () => submitAlbumEvent(album, NONE)),
    isInList && renderButton("Other…", () => labelAlbum(album)),
  );
}

/** Render each year as a histogram of photos by month, which scrolls to that year's section. */
function renderYearHistogram(years, sections) {
  const months = years.map(([, groups]) => {
    const counts = Array(12).fill(0);
    for (const group of groups)
      if (group.start) counts[group.start.slice(5, 7) - 1] += getPhotoCount(group);
    return counts;
  });
  const maxCount = Math.max(1, ...months.flat());
  const buttons = years.map(([year], index) => {
    const bars = months[index].map((count) =>
      createElement("i", { "--share": Math.sqrt(count / maxCount) }),
    );
    const onclick = () => {
      sections[index].scrollIntoView();
      sections[index].querySelector("h2").focus({ preventScroll: true });
    };
    return createElement(
      "button",
      { onclick },
      createElement("span.bars", {}, bars),
      formatYear(year),
    );
  });
  return createElement("nav.overview", { "aria-label": "Go to a year" }, buttons);
}

function renderYearSection(year, groups, matches) {
  const [albums, monthGroups] = [groups.filter(isAlbum), groups.filter((group) => !isAlbum(group))];
  const renderGrid = (kind, subset, renderCard) =>
    createLazyGrid(kind, subset, (group) => renderCard(group, matches.get(group)));
  return createElement(
    "section.year",
    {},
    createElement(
      "header",
      {},
      createElement("h2", { tabindex: -1 }, formatYear(year)),
      albums.length > 0 && createElement("small", {}, formatCount(albums.length, "album")),
    ),
    createElement(
      "div",
      {},
      albums.length > 0 && renderGrid("albums", albums, renderAlbumCard),
      monthGroups.length > 0 && [
        createElement("h3", {}, "In no album"),
        renderGrid("months", monthGroups, renderMonthCard),
      ],
    ),
  );
}

const renderListHeader = (title, text, routeParameters) =>
  createElement("div.top", {}, renderHeading(title, text), renderFilterBar(routeParameters));

function buildTimelineView(routeParameters) {
  const matches = matchGroups(library.groups, routeParameters);
  const groups = [...matches.keys()];
  const years = [...Map.groupBy(groups, (group) => routeParameters.year ?? getYear(group.start))];
  const sections = years.map(([year, yearGroups]) => renderYearSection(year, yearGroups, matches));
  const photos = [...matches.values()].reduce((sum, { count }) => sum + count, 0);
  const totals = joinWithDots(
    formatCount(groups.filter(isAlbum).length, "album"),
    formatCount(photos, "photo"),
  );
  const emptyText = library.groups.length ? "Nothing fits these filters." : "No photos yet.";
  const top = renderListHeader("Timeline", photos ? totals : emptyText, routeParameters);
  return { content: [top, years.length > 1 && renderYearHistogram(years, sections), sections] };
}

function buildDoubtfulView(routeParameters) {
  const matches = matchGroups(getDoubtfulAlbums(), routeParameters);
  const text = matches.size
    ? `${formatCount(matches.size, "album")} with no known event, under ${formatPercent(MIN_CONFIDENCE)} confidence, ` +
      "or similar to albums that you have corrected."
    : "There is none to check here.";
  const renderCard = (album) =>
    createElement(
      "div.doubt",
      {},
      renderAlbumCard(album, matches.get(album), album.pictures),
      renderPropagation(album),
      isLive && album.doubtful && renderEventButtons(album),
    );
  const grid = createLazyGrid("doubts", [...matches.keys()], renderCard);
  return { content: [renderListHeader("Doubtful albums", text, routeParameters), grid] };
}
