// Requests to `albumevents serve`, status polling and messages.
"use strict";

const POLL_MILLISECONDS = 1000;
const MESSAGE_MILLISECONDS = 15000;
const SERVER_UNREACHABLE_MESSAGE =
  "The gallery’s server does not respond. The corrections that you have made are saved. " +
  "Run “albumevents serve” again, and open the address that it prints.";

/** Return the server's JSON response, or throw an error with a message for the user. */
async function fetchJson(path, method = "GET", body = undefined) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(path, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The gallery’s server does not respond.");
  });
  const payload = await response.json().catch(() => null);
  if (response.ok && payload) return payload;
  throw new Error(payload?.error ?? `The request failed with HTTP status ${response.status}.`);
}

// Library updates are serialized, so that an older version never replaces a newer one.
let taskQueue = Promise.resolve();
const enqueueTask = (task) => (taskQueue = taskQueue.then(task, task));

/** Return `previousAlbum` after an update. Another album may have taken its name: `Rome (2)`. */
function findUpdatedAlbum(previousAlbum, { album, subject }) {
  const correctedAlbum = library.byName.get(album);
  if (subject === previousAlbum.album) return correctedAlbum;
  const withCover = library.albums.find((item) => item.cover.path === previousAlbum.cover.path);
  if (withCover?.photos === previousAlbum.photos) return withCover;
  const isTarget = (item) => item.pictures[0] === previousAlbum.pictures[0];
  return library.byName.get(previousAlbum.album) ?? correctedAlbum ?? library.albums.find(isTarget);
}

/** Load and render the library at `version`. A correction may rename `subject` to `album`. */
async function syncLibrary({ version, ...result }) {
  if (version === library.version) return;
  setLibrary(await fetchJson("library.json"));
  const { group } = viewState;
  if (group && isAlbum(group) && parseRoute().album === group.album) {
    const updatedAlbum = findUpdatedAlbum(group, result);
    const url = updatedAlbum ? buildUrl({ album: updatedAlbum.album }) : buildUrl(NO_GROUP);
    history.replaceState(history.state, "", url);
    if (updatedAlbum) viewState.address = buildUrl(NO_PHOTO);
  }
  await renderRoute();
}

let isExporting = false;

async function pollStatus() {
  const wasExporting = isExporting;
  const status = await fetchJson("status").catch(() => null);
  document.body.classList.toggle("gone", !status);
  const errorText = status ? status.problem : SERVER_UNREACHABLE_MESSAGE;
  // A screen reader would announce the text again on each render.
  if (getById("trouble").textContent !== (errorText ?? ""))
    setChildren(getById("trouble"), errorText);
  showLostNotice(status?.lost_corrections ?? null);
  const exported = status?.export;
  setChildren(
    getById("progress"),
    [status?.run, !exported?.done && exported].filter(Boolean).map(renderProgress),
  );
  if (wasExporting && exported?.done) showMessage(exported.text, { failed: exported.failed });
  // Ignore a response that was requested before the export began.
  if (wasExporting === isExporting) isExporting = exported?.done === false;
  if (status) await enqueueTask(() => syncLibrary(status)).catch(() => {});
}

async function runPollLoop() {
  if (!document.hidden) await pollStatus();
  setTimeout(runPollLoop, POLL_MILLISECONDS);
}

const renderProgress = ({ text, share }) =>
  createElement(
    "label.progress",
    {},
    createElement("span", {}, text),
    createElement("progress", { value: share }),
  );

const dismissMessage = () => setChildren(getById("message"));
const scheduleDismissal = debounce(MESSAGE_MILLISECONDS, () =>
  pendingRequests.size || getById("message").matches(":hover, :focus-within, .failed")
    ? scheduleDismissal()
    : dismissMessage(),
);

/** Show `text` until a timeout, or until it is dismissed if `failed`. */
function showMessage(text, { failed = false, undo = null } = {}) {
  const content = [
    createElement("span", {}, text),
    undo && createButton("Undo", undo, "button.undo"),
  ];
  setChildren(getById("message"), content, createCloseButton("Dismiss", dismissMessage));
  getById("message").classList.toggle("failed", failed);
  scheduleDismissal();
}
