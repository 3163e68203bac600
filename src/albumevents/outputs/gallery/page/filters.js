// The filters by event, scene and year. They count photos, from each group's summary.
"use strict";

const FILTERS = ["event", "scene", "year"];

/** Return the count of a group's photos that match the filters and a thumbnail id, or null. */
function matchGroup(group, { event, scene, year }) {
  if (event && isAlbum(group)) {
    if (group.event !== event) return null;
    event = null;
  }
  const matchingFacets = group.facets.filter(
    (facet) =>
      (!year || facet[0] === year) &&
      (!event || facet[1] === event) &&
      (!scene || facet[2].split("|").includes(scene)),
  );
  if (!matchingFacets.length) return null;
  const count = matchingFacets.reduce((sum, facet) => sum + facet[3], 0);
  if (count === group.photos) return { count: getPhotoCount(group), picture: group.pictures[0] };
  return { count, picture: matchingFacets[0][4], within: { of: event, shows: scene, in: year } };
}

const matchGroups = (groups, filters) =>
  new Map(groups.map((group) => [group, matchGroup(group, filters)]).filter(([, match]) => match));

const matchesFilters = (photo, { event, scene, year }) =>
  (!event || photo.event === event) &&
  (!scene || getScenes(photo).includes(scene)) &&
  (!year || getYear(photo.taken) === year);

/** Return the sets of events, scenes and years in the library. */
function collectFilterValues() {
  const filterValues = { event: new Set(), scene: new Set(), year: new Set() };
  for (const group of library.groups) {
    filterValues.event.add(group.event);
    for (const [year, event, scenes] of group.facets) {
      filterValues.year.add(year);
      filterValues.event.add(event);
      for (const scene of scenes.split("|")) filterValues.scene.add(scene);
    }
  }
  return filterValues;
}

function renderFilterBar(routeParameters) {
  const filterValues = collectFilterValues();
  function renderFilter(name) {
    const values = sortUniqueNames([...filterValues[name], routeParameters[name]]);
    if (name === "year") values.sort((a, b) => (+b || 0) - (+a || 0));
    const text = (value) =>
      !value ? `All ${name}s` : name === "year" ? formatYear(value) : formatLabelName(name, value);
    const onchange = ({ target }) => navigateTo(buildUrl({ [name]: target.value || null }));
    const select = createElement(
      "select",
      { name, "aria-label": `Filter by ${name}`, "data-key": name, onchange },
      ["", ...values].map(
        (value) => new Option(text(value), value, false, value === routeParameters[name]),
      ),
    );
    // A select cannot wrap long text, so a transparent one overlays a span that can.
    const selectedLabel = createElement(
      "span",
      { "aria-hidden": "true" },
      text(routeParameters[name]),
    );
    return (
      values.length > 0 &&
      createElement(
        routeParameters[name] ? "div.filter.set" : "div.filter",
        {},
        selectedLabel,
        select,
      )
    );
  }
  const clear = () => navigateTo(buildUrl(createNullParameters(...FILTERS)));
  return createElement(
    "div.filters",
    {},
    FILTERS.map(renderFilter),
    FILTERS.some((name) => routeParameters[name]) && createButton("Clear", clear, "button.quiet"),
  );
}
