// DOM helpers. Strings only become text nodes or attribute values, never markup.
"use strict";

const getById = (id) => document.getElementById(id);
const queryAll = (selector, scope = document) => [...scope.querySelectorAll(selector)];

/** Create an element such as `a.card`, omitting null or false children and attributes. */
function createElement(kind, attributes = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return setChildren(element, children);
}

function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** Create a button. Its `data-key` identifies it across renders. */
const createButton = (text, onclick, kind = "button") =>
  createElement(kind, { type: "button", onclick, "data-key": text }, text);

const createCloseButton = (label, onclick) =>
  createElement(
    "button.close",
    { type: "button", "aria-label": label, title: label, onclick },
    "×",
  );

/** Call `render` and restore the focus within `element`. Return true if it was restored. */
function preserveFocus(element, render) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  render();
  const control = key && queryAll("[data-key]", element).find((item) => item.dataset.key === key);
  if (control) control.focus({ preventScroll: true });
  return Boolean(control);
}

const renderHeading = (title, text) =>
  createElement(
    "header.heading",
    {},
    createElement("h1", {}, title),
    createElement("p.soft", { role: "status" }, text),
  );

// Every column count in the style sheet divides this, so that blocks have no partial rows.
const BLOCK_SIZE = 60;
const PRELOAD_MARGIN_PIXELS = 900;

const blockObserver = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) target.show();
      else target.hide();
    }
  },
  { rootMargin: `${PRELOAD_MARGIN_PIXELS}px` },
);

/** Create a virtualized grid, which renders only the blocks of `items` near the viewport. */
function createLazyGrid(kind, items, renderItem) {
  const blocks = [];
  for (let start = 0; start < items.length; start += BLOCK_SIZE) {
    const blockItems = items.slice(start, start + BLOCK_SIZE);
    const block = createElement("div.block", { "--count": blockItems.length });
    block.items = blockItems;
    block.show = () => block.firstChild || setChildren(block, blockItems.map(renderItem));
    block.hide = () => {
      if (!block.firstChild || block.contains(document.activeElement)) return;
      block.style.setProperty("--measured", `${block.getBoundingClientRect().height}px`);
      setChildren(block);
    };
    blocks.push(block);
  }
  return createElement(`div.grid.${kind}`, {}, blocks);
}

/** Return the scroll offset and the blocks' heights, which depend on the cards' text. */
const getScrollState = () => ({
  y: scrollY,
  heights: queryAll(".block").map((block) => block.getBoundingClientRect().height),
});

/** Replace the view with `content` and restore the scroll state, within one frame. */
function renderView(content, { y = 0, heights = [] } = {}) {
  blockObserver.disconnect();
  setChildren(getById("view"), content);
  const blocks = queryAll(".block");
  for (const [index, block] of blocks.slice(0, heights.length).entries()) {
    block.style.setProperty("--measured", `${heights[index]}px`);
  }
  scrollTo(0, y);
  const isNear = ({ top, bottom }) =>
    bottom > -PRELOAD_MARGIN_PIXELS && top < innerHeight + PRELOAD_MARGIN_PIXELS;
  for (const block of blocks.filter((item) => isNear(item.getBoundingClientRect()))) block.show();
  scrollTo(0, y);
  for (const block of blocks) blockObserver.observe(block);
}

/** Focus the first item of a lazy grid that satisfies `isTarget`, rendering it if necessary. */
function focusItem(isTarget, options) {
  const block = queryAll(".block").find((item) => item.items.some(isTarget));
  block?.show();
  const itemElement = block?.children[block.items.findIndex(isTarget)];
  (itemElement?.querySelector(".item") ?? itemElement)?.focus(options);
}

/** Return the item next to `from` in the direction of the arrow `key`, or undefined. */
function findAdjacentItem(from, key) {
  const items = queryAll(".item");
  const index = items.indexOf(from);
  if (key === "ArrowLeft") return items[index - 1];
  if (key === "ArrowRight") return items[index + 1];
  const sign = { ArrowDown: 1, ArrowUp: -1 }[key];
  const sourceRect = from.getBoundingClientRect();
  let best = { distance: Infinity };
  for (const item of items) {
    const targetRect = item.getBoundingClientRect();
    const verticalOffset = sign * (targetRect.top - sourceRect.top);
    const distance = 100 * verticalOffset + Math.abs(targetRect.left - sourceRect.left);
    if (verticalOffset > 8 && distance < best.distance) best = { item, distance };
  }
  return best.item;
}

const DOUBLE_CLICK = { milliseconds: 500, mousePixels: 12, touchPixels: 40 };
let lastPress = null;

/**
 * Handle `pointerdown`: detect a press that repeats the previous one, as in a double click or tap.
 * The first press may have opened or closed a view, so the second would hit an unrelated control.
 * Repeats that start and stay in PhotoSwipe are its gestures for zooming and paging.
 */
function trackPress(event) {
  if (!event.isPrimary) return;
  const { x, y, timeStamp, pointerType } = event;
  const radius = pointerType === "mouse" ? DOUBLE_CLICK.mousePixels : DOUBLE_CLICK.touchPixels;
  const isNearby = lastPress !== null && Math.hypot(x - lastPress.x, y - lastPress.y) < radius;
  const isRepeat = isNearby && timeStamp - lastPress.timeStamp < DOUBLE_CLICK.milliseconds;
  const isInViewer = Boolean(event.target.closest(".pswp")) && (!isRepeat || lastPress.isInViewer);
  lastPress = { x, y, timeStamp, isRepeat, isInViewer };
  if (isRepeat && !isInViewer) event.stopPropagation();
}

/** Handle `click`: cancel a repeat. `detail` follows the system's double-click interval. */
function cancelRepeatedClick(event) {
  const isFromKeyboard = event.detail === 0;
  if (isFromKeyboard || (lastPress?.isInViewer && event.target.closest(".pswp"))) return;
  if (event.detail > 1 || lastPress?.isRepeat) {
    event.preventDefault();
    event.stopPropagation();
  }
}
