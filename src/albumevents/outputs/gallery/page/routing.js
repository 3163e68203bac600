// Routing: the URL fragment selects the view, and its history entry stores the scroll state.
"use strict";

const parseRoute = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** Return the current fragment with `changes` applied; a null value removes its key. */
function buildUrl(changes) {
  const entries = Object.entries({ ...parseRoute(), ...changes });
  return `#${new URLSearchParams(entries.filter(([, value]) => value != null))}`;
}

const createNullParameters = (...keys) => Object.fromEntries(keys.map((key) => [key, null]));
const NO_PHOTO = createNullParameters("photo", "among");
const NO_GROUP = {
  ...NO_PHOTO,
  ...createNullParameters("album", "month", "of", "shows", "in", "unsure"),
};

const buildGroupUrl = ({ album, month }, filters) =>
  buildUrl({ ...NO_GROUP, album, month, ...filters });

/** Navigate to `url` and store `state` in the history entry, merged with it if `replace`. */
function navigateTo(url, { replace = false, ...state } = {}) {
  saveScrollState();
  if (replace) history.replaceState({ ...history.state, ...state }, "", url);
  else if (url !== (location.hash || "#")) history.pushState(state, "", url);
  renderRoute();
}

function saveScrollState() {
  if (viewState.address !== buildUrl(NO_PHOTO)) return; // Not rendered yet.
  history.replaceState({ ...history.state, of: viewState.address, place: getScrollState() }, "");
}

const getSavedScrollState = (url) => (history.state?.of === url ? history.state.place : undefined);

function followLink(event) {
  const target = event.target.closest("a[href^='#']");
  const inNewTab = event.ctrlKey || event.metaKey || event.shiftKey;
  if (!target || event.defaultPrevented || inNewTab) return;
  event.preventDefault();
  navigateTo(target.getAttribute("href"), { fromGrid: target.matches(".photo") });
}

/** Return a function that calls `action` after `milliseconds` without another call. */
function debounce(milliseconds, action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}
