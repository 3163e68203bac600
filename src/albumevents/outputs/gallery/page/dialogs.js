// Modal dialogs for corrections and exports.
"use strict";

const MAX_TEXT_LENGTH = 200;
const MAX_CHOICES = 100;
const FIELD_NAMES = { event: "Event", scene: "Scene" };

/** Open a modal form. `onSubmit` gets its fields, and keeps it open by returning false. */
function openDialog(question, content, onSubmit) {
  const sheet = getById("sheet");
  async function onsubmit(event) {
    event.preventDefault();
    if ((await onSubmit(event.target.elements)) !== false) sheet.close();
  }
  const header = createElement(
    "header",
    {},
    createElement("h2", { id: "question" }, question),
    createCloseButton("Cancel", () => sheet.close()),
  );
  setChildren(sheet, createElement("form", { onsubmit }, header, content)).showModal();
}

const createTextField = (name, label, extra) =>
  createElement("input", {
    name,
    "aria-label": label,
    placeholder: label,
    autocomplete: "off",
    autofocus: "",
    ...extra,
  });

const createRadioGroup = (name, label, choices) =>
  createElement(
    "div.options",
    { role: "radiogroup", "aria-label": label },
    Object.entries(choices).map(([value, text], index) =>
      createElement(
        "label",
        {},
        createElement("input", { type: "radio", name, value, checked: index === 0 }),
        text,
      ),
    ),
  );

function promptForName(question, currentValue, onSave) {
  const attributes = {
    value: currentValue,
    required: "",
    pattern: ".*\\S.*",
    maxlength: MAX_TEXT_LENGTH,
  };
  const field = createTextField("answer", "Name", attributes);
  openDialog(question, [field, createElement("button.primary", {}, "Save")], () =>
    onSave(field.value.trim()),
  );
  field.select();
}

/**
 * Open a filterable list. `listChoices(query, fields)` returns `{name, content, pick, isNew}`.
 * Enter selects a choice only if it is the single match, and otherwise focuses the list.
 */
function openChoiceDialog(question, label, listChoices, ...controls) {
  const field = createTextField("typed", label, { maxlength: MAX_TEXT_LENGTH });
  const list = createElement("div.choices");
  let choices = [];
  function updateChoices() {
    choices = listChoices(field.value.trim(), field.form.elements).filter(Boolean);
    const renderRow = ({ content, pick, isNew }) => {
      const onclick = () => {
        getById("sheet").close();
        pick();
      };
      return createElement(
        isNew ? "button.choice.new" : "button.choice",
        { type: "button", onclick },
        content,
      );
    };
    const overflowNote =
      choices.length > MAX_CHOICES && createElement("small", {}, "Type to find the others.");
    const none = !choices.length && createElement("small", {}, "There is none.");
    setChildren(list, choices.slice(0, MAX_CHOICES).map(renderRow), overflowNote, none).scrollTo(
      0,
      0,
    );
  }
  openDialog(question, [controls, field, list], () => {
    const query = normalizeText(field.value.trim());
    const exact = choices.filter(({ name }) => name && normalizeText(name) === query);
    const candidates = exact.length ? exact : choices;
    if (query && candidates.length === 1) return candidates[0].pick();
    list.querySelector("button")?.focus();
    return false;
  });
  field.form.oninput = updateChoices;
  field.form.onkeydown = (event) => {
    const focusTargets = [field, ...queryAll("button", list)];
    const [index, step] = [
      focusTargets.indexOf(event.target),
      { ArrowDown: 1, ArrowUp: -1 }[event.key],
    ];
    if (index < 0 || !step) return;
    event.preventDefault();
    focusTargets[index + step]?.focus();
  };
  updateChoices();
}

/** Offer all albums but `excludedAlbum`, nearest to `time` first. `create` gets a new name. */
function chooseAlbum(question, time, excludedAlbum, onSelect, create) {
  const distance = ({ start }) =>
    time && start ? Math.abs(parseDate(start) - parseDate(time)) : Number.MAX_VALUE;
  const albums = library.albums
    .filter((album) => album.album !== excludedAlbum?.album)
    .map((album) => ({ album, away: distance(album) }))
    .sort((a, b) => a.away - b.away);
  const createChoice = ({ album }) => ({
    name: album.title,
    pick: () => onSelect(album),
    get content() {
      const summary = joinWithDots(
        formatCount(getPhotoCount(album), "photo"),
        formatDateRange(album),
      );
      const caption = [
        createElement("strong", {}, album.title),
        createElement("small", {}, summary),
        renderAlbumPath(album),
      ];
      return [renderThumbnail(album.pictures[0]), createElement("span.caption", {}, caption)];
    },
  });
  function listChoices(query) {
    const fits = (item) => hasWords((item.words ??= getSearchText(item.album)), query);
    const choices = (query ? albums.filter(fits) : albums).map(createChoice);
    const newAlbumChoice = {
      content: `New album ${quoteText(query)}`,
      pick: () => create(query),
      isNew: true,
    };
    return choices.toSpliced(MAX_CHOICES - 1, 0, create && query && newAlbumChoice);
  }
  openChoiceDialog(
    question,
    create ? "Find an album, or name a new one" : "Find an album",
    listChoices,
  );
}

/** Offer labels for `fields`, `likelyNames` first, and call `onSelect(field, name, negate)`. */
function chooseLabel(subject, fields, likelyNames, onSelect) {
  const filterValues = collectFilterValues();
  function listChoices(query, form) {
    const [field, negate] = [form.field?.value ?? fields[0], form.verb.value === "not"];
    const known = sortUniqueNames([...library[`${field}s`], ...filterValues[field]]).filter(
      isNamed,
    );
    const names = [...new Set([...likelyNames.filter((name) => known.includes(name)), ...known])];
    const createChoice = (name, content = renderName(name)) => ({
      name,
      content,
      pick: () => onSelect(field, name, negate),
    });
    const isNew = query && !known.some((name) => normalizeText(name) === normalizeText(query));
    const newLabelChoice = {
      content: `Your own ${field}: ${quoteText(query)}`,
      pick: createChoice(query).pick,
      isNew,
    };
    return [
      !negate && hasWords(`no ${field}`, query) && createChoice(NONE, `No ${field}`),
      ...names.filter((name) => hasWords(name, query)).map((name) => createChoice(name)),
    ].toSpliced(MAX_CHOICES - 1, 0, isNew && !negate && newLabelChoice);
  }
  const controls = createElement(
    "div.actions",
    {},
    fields.length > 1 &&
      createRadioGroup(
        "field",
        "Label",
        Object.fromEntries(fields.map((item) => [item, FIELD_NAMES[item]])),
      ),
    createRadioGroup("verb", "Say", { is: "It is", not: "It is not" }),
  );
  openChoiceDialog(`Label ${subject}`, "Find a name, or type your own", listChoices, controls);
}

/** Open the export form for `selectionTarget`, which is an album or a list of photos. */
function openExportDialog(description, selectionTarget) {
  const subject = Array.isArray(selectionTarget)
    ? { photos: selectionTarget.map(toPhotoReference) }
    : { album: toAlbumReference(selectionTarget) };
  const errorElement = createElement("p.refusal", { role: "alert" });
  const renderField = (text, field) => createElement("label.field", {}, text, field);
  const content = [
    createRadioGroup("kind", "Export as", { folders: "Folders", gallery: "A page to share" }),
    renderField(
      "To this folder, on the computer that has the photos",
      createElement("input", {
        name: "destination",
        placeholder: "~/Exports",
        required: "",
        autofocus: "",
      }),
    ),
    renderField(
      "Only this many of the best",
      createElement("input", { name: "best", type: "number", min: 1, placeholder: "All" }),
    ),
    errorElement,
    createElement("button.primary", {}, "Export"),
  ];
  async function submitExport({ kind, destination, best }) {
    const request = { kind: kind.value, destination: destination.value, best: +best.value || null };
    try {
      await fetchJson("exports", "POST", { ...request, ...subject });
    } catch (error) {
      setChildren(errorElement, error.message);
      return false;
    }
    selection.clear();
    isExporting = true;
  }
  openDialog(`Export ${description}`, content, submitExport);
}
