// Submit, list and undo corrections. The server computes their effects.
"use strict";

const toPhotoReference = ({ path, photo_hash }) => ({ path, photo_hash });
/** Return an album's name and cover photo, by which the server detects a stale page. */
const toAlbumReference = ({ album, cover }) => ({ album, photo: cover });
const generateId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
const pendingRequests = new Set();

/** Send `request` unless one with `key` is pending. Call `onSuccess` after rendering. */
function submitChange(key, request, onSuccess) {
  if (pendingRequests.has(key)) return;
  pendingRequests.add(key);
  getById("message").classList.remove("failed");
  setChildren(getById("message"), createElement("span", {}, "Saving…"));
  enqueueTask(async () => {
    try {
      await syncLibrary(await request());
      onSuccess();
    } catch (error) {
      showMessage(error.message, { failed: true });
    } finally {
      pendingRequests.delete(key);
    }
  });
}

function submitCorrection(action, text) {
  const id = generateId();
  let previousAlbums;
  const request = async () => {
    previousAlbums = library.byName;
    const response = await fetchJson("corrections", "POST", { id, ...action });
    return { ...response, subject: action.album?.album };
  };
  submitChange(JSON.stringify(action), request, () => {
    selection.clear();
    showMessage([text, ...describeSideEffects(previousAlbums)].join(" "), {
      undo: () => undoCorrection(id),
    });
  });
}

/** Return sentences on the albums that changed, or got a suggestion, since `previousAlbums`. */
function describeSideEffects(previousAlbums) {
  const isNew = (key) => (album) =>
    album[key] && album[key] !== previousAlbums.get(album.album)?.[key];
  const changed = library.albums.filter(isNew("replaced_event"));
  const suggestionCount = library.albums.filter(isNew("suggested_event")).length;
  return [
    changed.length > 0 &&
      `Also changed: ${changed.map(({ title }) => quoteText(title)).join(", ")}.`,
    suggestionCount > 0 && `${formatCount(suggestionCount, "suggestion")} under Doubtful.`,
  ].filter(Boolean);
}

function undoCorrection(id) {
  const request = () => fetchJson(`corrections/${encodeURIComponent(id)}`, "DELETE");
  submitChange(id, request, () => showMessage("Undone."));
}

let lostNotice = null;

/** Offer to restore the rows that have vanished from the sheet. A null `text` removes the offer. */
function showLostNotice(text) {
  if (text === lostNotice) return;
  lostNotice = text;
  const createActionButton = (label, method, message) =>
    createButton(label, () =>
      submitChange(
        "lost-corrections",
        () => fetchJson("lost-corrections", method, {}),
        () => {
          showLostNotice(null);
          showMessage(message);
        },
      ),
    );
  setChildren(
    getById("lost"),
    text && [
      createElement("span", {}, text),
      createActionButton("Restore", "POST", "Restored."),
      createActionButton("Discard", "DELETE", "Discarded."),
    ],
  );
}

function submitLabel(subject, description, field, value, negate = false) {
  const label = value === NONE ? `no ${field}` : `${negate ? "not " : ""}${value}`;
  submitCorrection(
    { kind: "label", field, value, negate, ...subject },
    `${description}: ${label}.`,
  );
}

const submitAlbumEvent = (album, ...labelArguments) =>
  submitLabel(
    { album: toAlbumReference(album) },
    quoteText(album.title),
    "event",
    ...labelArguments,
  );

const labelAlbum = (album) =>
  chooseLabel(
    quoteText(album.title),
    ["event"],
    [album.best_guess, album.runner_up],
    (_, ...labelArguments) => submitAlbumEvent(album, ...labelArguments),
  );

function labelPhotos(photos, field) {
  const description =
    photos.length > 1 ? formatCount(photos.length, "photo") : getFileName(photos[0]);
  const fields = [...new Set([field, "event", "scene"])];
  const currentLabels = photos.flatMap((photo) => [photo.event, photo.scene]);
  chooseLabel(description, fields, currentLabels, (...labelArguments) =>
    submitLabel({ photos: photos.map(toPhotoReference) }, description, ...labelArguments),
  );
}

const renameAlbum = (album) =>
  promptForName("Name this album", album.title, (name) =>
    submitCorrection(
      { kind: "rename", album: toAlbumReference(album), name },
      `Renamed to ${quoteText(name)}.`,
    ),
  );

const mergeAlbum = (album) =>
  chooseAlbum(`Merge ${quoteText(album.title)} into`, album.start, album, (into) =>
    submitCorrection(
      { kind: "merge", album: toAlbumReference(album), into: toAlbumReference(into) },
      `Merged into ${quoteText(into.title)}.`,
    ),
  );

const dissolveAlbum = (album) =>
  submitCorrection(
    { kind: "dissolve", album: toAlbumReference(album) },
    `The photos of ${quoteText(album.title)} are now in no album.`,
  );

/** Render the buttons that move, hide, split at or make a cover of `photos`. */
function renderPhotoActions(photos) {
  const [photo] = photos;
  const sourceAlbum =
    photos.every((item) => item.album === photo.album) && library.byName.get(photo.album);
  const album = sourceAlbum ? toAlbumReference(sourceAlbum) : undefined;
  const description = formatCount(photos.length, "photo");
  const movePhotos = (to, text) =>
    submitCorrection({ kind: "move", photos: photos.map(toPhotoReference), album, to }, text);
  const chooseTarget = () =>
    chooseAlbum(
      `Move ${description} to`,
      photo.taken,
      sourceAlbum,
      (target) =>
        movePhotos(toAlbumReference(target), `Moved ${description} to ${quoteText(target.title)}.`),
      (name) => movePhotos(name, `Moved ${description} to the new album ${quoteText(name)}.`),
    );
  const createPhotoAction = (kind, text) => () =>
    submitCorrection({ kind, album, photo: toPhotoReference(photo) }, text);
  const isOne = sourceAlbum && photos.length === 1;
  return [
    createButton("Move…", chooseTarget),
    photos.some((item) => item.album !== null) &&
      createButton("Take out", () => movePhotos(null, `${description} now in no album.`)),
    createButton("Hide", () =>
      submitCorrection(
        { kind: "hide", photos: photos.map(toPhotoReference), album },
        `${description} hidden.`,
      ),
    ),
    isOne &&
      sourceAlbum.cover.path !== photo.path &&
      createButton("Make cover", createPhotoAction("cover", "Cover set.")),
    isOne &&
      viewState.group &&
      viewState.first.path !== photo.path &&
      createButton(
        "Split here",
        createPhotoAction("split", `${getFileName(photo)} starts a new album.`),
      ),
  ];
}

async function buildCorrectionsView() {
  const corrections = await fetchJson("corrections").catch((error) => ({ error }));
  if (corrections.error)
    return { content: renderHeading("Corrections", corrections.error.message), failed: true };
  const renderRow = ({ id, text, note }) =>
    createElement(
      "div.correction",
      {},
      createElement("span", {}, text, note && createElement("small", {}, note)),
      createElement(
        "button.edits",
        { "aria-label": `Undo: ${text}`, onclick: () => undoCorrection(id) },
        "Undo",
      ),
    );
  const text = corrections.length
    ? `${formatCount(corrections.length, "correction")}, newest first. Each is saved in your corrections sheet.`
    : "None yet. Open an album to name its event, or select photos to move them.";
  return {
    content: [
      renderHeading("Corrections", text),
      createLazyGrid("corrections", corrections, renderRow),
    ],
  };
}
