// Chooses the screen, and listens to the keys.

const main = document.getElementById("main");
const builds = [content, ...content.variants];
let screen = null;

function setHeader(back, heading, facts) {
  const line = facts.join("  ·  ");
  document.getElementById("crumbs").replaceChildren(back || "", html("h1", { title: heading }, heading));
  Object.assign(document.getElementById("facts"), { textContent: line, title: line });
}

function open(variant, kernel) {
  Object.assign(place, { variant, kernel, step: 0 });
  remember("pushState");
  show();
}

function buildChooser() {
  const option = ({ build }, at) => html("option", { selected: at === place.variant ? "" : null }, build);
  const onchange = () => {
    open(select.selectedIndex, 0);
    document.getElementById("build").focus();
  };
  const select = html("select", { id: "build", onchange }, builds.map(option));
  return html("label.builds", {}, html("span.aside", {}, `${builds.length} build${builds.length > 1 ? "s" : ""}`), select);
}

function show(...complaints) {
  const { overview, histories, facts, notes, units, searches, build } = builds[place.variant];
  const shown = histories[overview ? place.kernel - 1 : 0];
  screen = shown && historyScreen(shown);
  if (screen) {
    const back = overview && html("button", { id: "back", title: "Back to the model (Esc)", onclick: () => open(place.variant, 0) }, content.title);
    setHeader(back, overview ? `#${place.kernel} ${shown.name}` : content.title, overview ? [shown.about, build].filter(Boolean) : facts);
    refill(main, ...complaints.map(note), screen.element);
    return screen.go(place.step);
  }
  place.step = 0;
  setHeader(null, content.title, facts);
  const openKernel = histories.length ? (at) => open(place.variant, at + 1) : null;
  const body = overview ? overviewScreen(overview, openKernel) : units ? unitsFigure(units) : tuningScreen(searches);
  refill(main, ...[...complaints, ...notes].map(note), build && buildChooser(), body);
  remember();
}

/** Going back or forward changes only the place. An address that is loaded or typed also gives the choices. */
function showAddress(isRevisit) {
  const given = new URLSearchParams(location.hash.slice(1));
  const complaints = [];
  const number = (name, most) => {
    const text = given.get(name) ?? "0";
    if (/^\d+$/.test(text) && Number(text) <= most) return Number(text);
    complaints.push(`The address asks for ${name} "${text.slice(0, 40)}", which this page does not have.`);
    return 0;
  };
  place.variant = number("variant", builds.length - 1);
  place.kernel = complaints.length ? 0 : number("kernel", content.overview ? builds[place.variant].histories.length : 0);
  place.step = Number.parseInt(given.get("step")) || 0;
  if (!isRevisit) for (const name of Object.keys(chosen)) chosen[name] = given.get(name) ?? chosen[name];
  applyTheme();
  show(...complaints);
}

function applyTheme() {
  document.documentElement.style.colorScheme = ["light", "dark"].includes(chosen.theme) ? chosen.theme : "";
}

document.getElementById("theme").addEventListener("click", () => {
  const scheme = document.documentElement.style.colorScheme;
  chosen.theme = (scheme ? scheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches) ? "light" : "dark";
  applyTheme();
  remember();
});

const SCROLLED_PIXELS = 40;

/** Scrolls the pane that has the focus, or else the screen's main one. */
function scrollPane(event, distance) {
  const pane = event.target.closest(".panel")?.querySelector("[data-pane]") ?? main.querySelector(".kernels [data-pane]") ?? main.querySelector("[data-pane]");
  pane?.scrollBy(0, distance(pane));
}

const SCROLL_KEYS = {
  ArrowUp: () => -SCROLLED_PIXELS,
  ArrowDown: () => SCROLLED_PIXELS,
  PageUp: (pane) => SCROLLED_PIXELS - pane.clientHeight,
  PageDown: (pane) => pane.clientHeight - SCROLLED_PIXELS,
};
const STEP_KEYS = {
  ArrowLeft: (event) => screen.step(-1, event.shiftKey),
  ArrowRight: (event) => screen.step(1, event.shiftKey),
  Home: () => screen.go(0),
  End: () => screen.go(Infinity),
  Escape: () => content.overview && open(place.variant, 0),
};

document.addEventListener("keydown", (event) => {
  const isTaken = event.key !== "Escape" && event.target.matches("#build, #zoom");
  if (isTaken || event.altKey || event.ctrlKey || event.metaKey) return;
  if (SCROLL_KEYS[event.key]) scrollPane(event, SCROLL_KEYS[event.key]);
  else if (screen && STEP_KEYS[event.key]) STEP_KEYS[event.key](event);
  else return;
  event.preventDefault();
});

addEventListener("popstate", (event) => showAddress(event.state !== null));
showAddress(false);
