// Search. The server ranks results; without one, albums are matched by their text.
"use strict";

const SEARCH_DEBOUNCE_MILLISECONDS = 250;
// More albums would push the photos below the viewport.
const MAX_INITIAL_ALBUMS = 4;
let searchCache = {};

async function searchLibrary(query) {
  if (!isLive) {
    return {
      albums: library.albums.filter((album) => hasWords(getSearchText(album), query)),
      photos: [],
    };
  }
  const key = JSON.stringify([query, library.version]);
  if (searchCache.key !== key) {
    searchCache = { key, answer: await fetchJson(`search?${new URLSearchParams({ q: query })}`) };
  }
  const { albums, ...rest } = searchCache.answer;
  return { albums: albums.flatMap((name) => library.byName.get(name) ?? []), ...rest };
}

async function buildSearchView(routeParameters) {
  const title = quoteText(routeParameters.find);
  const results = await searchLibrary(routeParameters.find).catch((error) => ({ error }));
  if (results.error) return { content: renderHeading(title, results.error.message), failed: true };
  const matches = matchGroups(results.albums, routeParameters);
  const photos = results.photos.filter((photo) => matchesFilters(photo, routeParameters));
  const totals = joinWithDots(
    formatCount(matches.size, "album"),
    isLive && formatCount(photos.length, "photo"),
    results.cut && "only the best matches are shown",
  );
  const text = results.guessed ? "Nothing fits well. These come nearest." : totals;
  const renderCard = (album) => renderAlbumCard(album, matches.get(album));
  const albums = [...matches.keys()].slice(
    0,
    photos.length && !routeParameters.all ? MAX_INITIAL_ALBUMS : Infinity,
  );
  const moreLink = createElement(
    "a.more",
    { href: buildUrl({ all: 1 }) },
    `Show all ${formatNumber(matches.size)} albums`,
  );
  const content = [
    renderListHeader(
      title,
      matches.size || photos.length ? text : "Nothing was found.",
      routeParameters,
    ),
    matches.size > 0 && createLazyGrid("albums", albums, renderCard),
    albums.length < matches.size && moreLink,
    photos.length > 0 && renderPhotoSection(photos),
  ];
  return { photos, content };
}

function setUpSearch() {
  const form = getById("search");
  form.find.placeholder = isLive ? "Search things, names, places, dates" : "Find an album";
  function submitSearch() {
    const find = form.find.value.trim() || null;
    const routeParameters = parseRoute();
    if (find === (routeParameters.find ?? null) && !viewState.group) return;
    // All keystrokes of one search share one history entry.
    navigateTo(buildUrl({ ...NO_GROUP, view: null, all: null, find }), {
      replace: "find" in routeParameters && !viewState.group,
    });
  }
  let timer;
  form.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(submitSearch, SEARCH_DEBOUNCE_MILLISECONDS);
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    clearTimeout(timer);
    submitSearch();
    if (matchMedia("(pointer: coarse)").matches) form.find.blur(); // Close the on-screen keyboard.
  };
}
