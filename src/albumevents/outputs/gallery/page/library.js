// The library's data, and the URLs of its images.
"use strict";

const library = {};

/** Replace the library with `overview`, which is embedded in the page or sent by the server. */
function setLibrary(overview) {
  Object.assign(library, overview);
  const compareValues = (a, b) => (a > b) - (a < b);
  library.groups.sort(
    (a, b) => compareValues(b.start ?? "", a.start ?? "") || compareValues(a.album, b.album),
  );
  library.albums = library.groups.filter(isAlbum);
  library.byName = new Map(library.albums.map((album) => [album.album, album]));
}

const isAlbum = (group) => group.album !== null;
// Quick mode leaves some photos out of the page.
const getPhotoCount = (group) => group.photos + (group.unseen ?? 0);
const getGroupTitle = (group) => (isAlbum(group) ? group.title : formatMonth(group));

/** Render an album's path, unless its title contains it or it is only a timestamp. */
function renderAlbumPath({ album, title, cover }) {
  if (isShared || !/\p{L}/u.test(album) || title.includes(album)) return null;
  return createElement(
    cover.path.startsWith(`${album}/`) ? "small.folder" : "small",
    {},
    insertWordBreaks(album),
  );
}

const getSearchText = (album) =>
  joinWithDots(
    album.title,
    album.album,
    album.event,
    album.place,
    formatDateRange(album),
    formatMonth(album),
  );

setLibrary(JSON.parse(getById("library").textContent));
const isLive = library.mode === "live";
const isShared = library.mode === "shared";

/** Load a chunk of photo columns. It is a script, since a `file:` page cannot fetch data. */
function loadChunk(src) {
  const script = createElement("script", { src });
  return new Promise((resolve, reject) => {
    script.onload = () => (script.columns ? resolve(script.columns) : script.onerror());
    script.onerror = () => reject(new Error(`${src} cannot be read.`));
    document.head.append(script);
  }).finally(() => script.remove());
}

let photoCache = {};

async function loadPhotos({ album, pieces }) {
  const key = JSON.stringify([album, pieces]);
  if (photoCache.key === key) return photoCache.photos;
  const photos = (await Promise.all(pieces.map(loadChunk))).flatMap((columns) =>
    columns.photo_hash.map((_, index) => {
      const photo = { album };
      for (const name in columns) photo[name] = columns[name][index];
      return photo;
    }),
  );
  photoCache = { key, photos };
  return photos;
}

const getPhotoId = (photo) => photo.photo_hash.slice(0, library.thumbnails.idLength);
const isVideo = (photo) => photo.duration != null;
const getFileName = (photo) => photo.path?.split("/").at(-1) ?? "Photo";
const getScenes = (photo) => [photo.scene, ...(photo.other_scenes?.split("|") ?? [])];

const getThumbnailUrl = (id) =>
  isShared
    ? `previews/${id}-small.jpg`
    : `thumbnails/${id.slice(0, 2)}/${id}${library.thumbnails.suffix}`;

function getOriginalUrl(photo) {
  if (isLive) return `originals/${photo.photo_hash}`;
  const path = photo.path.split("/").map(encodeURIComponent).join("/");
  return new URL(path, new URL(library.originals, location.href)).href;
}

/** Return a preview's URL. On disk it is the original's, or false if browsers cannot show that. */
function getPreviewUrl(photo) {
  if (isLive) return `previews/${photo.photo_hash}`;
  if (isShared) return `previews/${getPhotoId(photo)}.jpg`;
  return /\.(jpe?g|jfif|png|gif|bmp)$/i.test(photo.path) && getOriginalUrl(photo);
}

// The image elements of the previous view. Reusing them avoids flicker.
let reusableImages = new Map();

function renderThumbnail(id, alt = "", key = id) {
  const image =
    reusableImages.get(key) ??
    createElement("img", {
      loading: "lazy",
      draggable: "false",
      "data-id": key,
      src: getThumbnailUrl(id),
    });
  reusableImages.delete(key);
  return Object.assign(image, { alt });
}

// The delay avoids fetching previews of photos that the user pages past.
const PREVIEW_DELAY_MILLISECONDS = 120;

/** Replace the thumbnail in `image` by the preview of `photo` once it loads. Return `image`. */
function upgradeToPreview(image, photo) {
  const src = getPreviewUrl(photo);
  const loadPreview = () =>
    image.isConnected && createElement("img", { src, onload: () => (image.src = src) });
  if (src && image.getAttribute("src") !== src) setTimeout(loadPreview, PREVIEW_DELAY_MILLISECONDS);
  return image;
}
