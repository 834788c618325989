// What the reader has chosen, and the panels that keep it. The address holds it, as in #kernel=2&step=5&theme=dark, so
// it can be linked to and outlasts a reload. Scroll positions go with the browser's entry for that address.

// A notebook's frame has no address of its own.
const hasAddress = location.protocol !== "about:";

/** The screen. A variant of 0 is the first build, and a kernel of 0 is the model itself. */
const place = { variant: 0, kernel: 0, step: 0 };
/** The tab of each panel, the table's order and the theme. They hold on every screen. */
const chosen = { listing: null, graphs: null, code: null, diagram: null, sort: null, theme: null };
/** For each pane, its position, and the step at which it had that. */
const scrolls = { ...(hasAddress && history.state?.scrolls) };

function remember(how = "replaceState") {
  const entries = Object.entries({ ...place, ...chosen }).filter(([, value]) => value);
  if (hasAddress) history[how]({ scrolls }, "", `#${new URLSearchParams(entries)}`);
}

/** Notes where a pane is, and tells whether that is news. */
function noteScroll(pane) {
  const [before, now] = [scrolls[pane.dataset.pane], [pane.scrollLeft, pane.scrollTop, Number(pane.dataset.step)]];
  scrolls[pane.dataset.pane] = now;
  return String(before) !== String(now);
}

document.addEventListener("scrollend", ({ target }) => target.dataset?.pane && noteScroll(target) && remember(), true);

/** Scrolls only `pane`, where scrollIntoView would also move a notebook around the page. */
function reveal(pane, element) {
  if (!element) return;
  const [outer, inner] = [pane, element].map((each) => each.getBoundingClientRect());
  if (inner.top < outer.top || inner.bottom > outer.bottom) pane.scrollTop += inner.top - outer.top - outer.height / 3;
  if (inner.left < outer.left || inner.left > outer.right - 60) pane.scrollLeft += inner.left - outer.left - outer.width / 3;
}

/** Replaces an element's children. Each pane returns to where it was, and then shows what a new step changed. */
function refill(parent, ...children) {
  const panes = () => parent.querySelectorAll("[data-pane]");
  panes().forEach(noteScroll);
  parent.replaceChildren(...children.filter(Boolean));
  for (const pane of panes()) {
    const [left, top, step] = scrolls[pane.dataset.pane] ?? [];
    pane.scrollTo(left ?? 0, top ?? 0);
    if (step !== place.step) reveal(pane, pane.querySelector(step === undefined ? ".added, .removed, .new, .entry" : ".added, .removed, .new"));
    noteScroll(pane);
  }
}

/** The attributes of an element whose scroll position is kept. */
const paneNamed = (name) => ({ "data-pane": `${place.variant}/${place.kernel}/${name}`, "data-step": place.step, tabindex: 0 });

function panel(name, heading, ...body) {
  return html(`section.panel.${name}`, {}, html("div.heading", {}, heading), html("div.body", paneNamed(name), ...body));
}

/** `contents` has, under each tab's name, the function that makes what it shows. */
function tabbedPanel(name, contents) {
  const names = Object.keys(contents);
  const tabs = names.map((each) => html("button", { role: "tab", onclick: () => choose(each) }, each));
  const heading = html("div.heading", {}, html("div.tabs", { role: "tablist" }, tabs));
  const holder = html("div.holder");
  function body() {
    const shown = names.includes(chosen[name]) ? chosen[name] : names[0];
    tabs.forEach((tab, at) => tab.setAttribute("aria-selected", names[at] === shown));
    return html("div.body", paneNamed(`${name}/${shown}`), contents[shown]());
  }
  function choose(tab) {
    chosen[name] = tab;
    refill(holder, body());
    remember();
  }
  holder.append(body());
  return html("section.panel", { "data-panel": name }, heading, holder);
}
