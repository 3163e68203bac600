// Formatting of dates, numbers and labels.
"use strict";

const UNKNOWN = "unknown";
const NONE = "none";
const UNDATED = "undated";
// A photo's label with less confidence than this is doubtful.
const MIN_CONFIDENCE = 0.5;

// Capture times are local. Formatting them as UTC shows them unchanged in any time zone.
const parseDate = (time) => new Date(`${time.replace(" ", "T")}Z`);
const createDateFormat = (parts) => new Intl.DateTimeFormat("en-GB", { ...parts, timeZone: "UTC" });
const DAY_FORMAT = createDateFormat({ day: "numeric", month: "short", year: "numeric" });
const MONTH_FORMAT = createDateFormat({ month: "long", year: "numeric" });
const DATE_TIME_FORMAT = createDateFormat({ dateStyle: "full", timeStyle: "short" });

const formatDateRange = ({ start, end }) =>
  start ? DAY_FORMAT.formatRange(parseDate(start), parseDate(end)) : "Undated";
const formatMonth = ({ start }) => (start ? MONTH_FORMAT.format(parseDate(start)) : "Undated");
const getYear = (time) => time?.slice(0, 4) ?? UNDATED;
const formatYear = (year) => (year === UNDATED ? "Undated" : year);
const formatNumber = (count) => count.toLocaleString("en");
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatPercent = (share) => `${Math.round(100 * share)}%`;
const joinWithDots = (...parts) => parts.filter(Boolean).join(" · ");
const quoteText = (text) => `“${text}”`;
const sortUniqueNames = (names) =>
  [...new Set(names)].filter(Boolean).sort((a, b) => a.localeCompare(b));
const normalizeText = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

function hasWords(text, query) {
  const searched = normalizeText(text);
  return normalizeText(query)
    .split(/\s+/)
    .every((word) => searched.includes(word));
}

/** Return the parts of `path` with a line break opportunity after each directory. */
const insertWordBreaks = (path) =>
  path.split(/(?<=\/)/).map((part) => [part, createElement("wbr")]);

function formatDuration({ duration }) {
  const seconds = Math.ceil(duration);
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

const isNamed = (name) => Boolean(name) && name !== UNKNOWN && name !== NONE;
const formatLabelName = (field, name) => (isNamed(name) ? name : `no known ${field}`);

/** Render a label, with its first letter capitalized unless its first word has a capital. */
const renderName = (name) =>
  createElement(/^\S*\p{Lu}/u.test(name) ? "span" : "span.sentence-case", {}, name);

const getAlbumLabel = ({ event, confidence, answered, doubtful }) => ({
  field: "event",
  name: event,
  confidence,
  byUser: answered,
  doubtful,
});

function getPhotoLabel(photo, field) {
  const source = photo[field === "event" ? "label_source" : "scene_source"];
  const [name, confidence, byUser] = [
    photo[field],
    photo[`${field}_confidence`],
    source === "user",
  ];
  const doubtful = !byUser && isNamed(name) && confidence < MIN_CONFIDENCE;
  return { field, name, confidence, source, byUser, doubtful };
}

/** Render a label's name and confidence. A shared page shows only the name. */
function renderBadge({ field, name, confidence, byUser, doubtful }) {
  if (isShared)
    return (
      isNamed(name) &&
      createElement("span.badge", {}, createElement("span.name", {}, renderName(name)))
    );
  const scored = !byUser && isNamed(name) && confidence !== null;
  return createElement(
    `span.badge.${byUser ? "yours" : doubtful || !scored ? "doubtful" : "sure"}`,
    { title: byUser ? "As you said" : null },
    createElement("span.ring", { "--share": scored ? confidence : 0 }),
    createElement(
      "span.name",
      {},
      renderName(byUser && !isNamed(name) ? `no ${field}` : formatLabelName(field, name)),
    ),
    scored && createElement("span.share", {}, formatPercent(confidence)),
  );
}
