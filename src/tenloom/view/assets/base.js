// The page's data, and the making of elements. Text only ever goes into text nodes and attributes.

/** Rebuilds what page.py packed. Equal values become one object, so `===` tells what a step left alone. */
function unpack({ shapes, table }) {
  const values = [];
  for (const entry of table) {
    if (!Array.isArray(entry)) {
      values.push(entry);
      continue;
    }
    const members = entry.slice(1).map((row) => values[row]);
    const names = shapes[entry[0]];
    values.push(names ? Object.fromEntries(names.map((name, at) => [name, members[at]])) : members);
  }
  return values.at(-1);
}

const content = unpack(JSON.parse(document.getElementById("data").textContent));

function filled(element, classes, attributes, children) {
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/** Makes an element from a selector such as "div.panel". */
function html(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return filled(document.createElement(tag), classes, attributes, children);
}

function svg(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, attributes, children);
}

function duration(seconds) {
  const [scale, unit] = seconds >= 0.9995 ? [1, "s"] : seconds >= 0.9995e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${Number((seconds * scale).toPrecision(3))} ${unit}`;
}

const title = (text) => html("h2", {}, text);
const percent = (fraction) => `${100 * fraction}%`;
const note = (text) => html("div.warning", { role: "note" }, text);
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const largest = (numbers) => numbers.reduce((most, each) => Math.max(most, each), -Infinity);
const smallest = (numbers) => numbers.reduce((least, each) => Math.min(least, each), Infinity);
