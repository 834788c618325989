// Chooses the screen. The address ends in #kernel=2&step=5, so that a place can be linked to.

const main = document.getElementById("main");
// A notebook's frame has no address of its own.
const hasAddress = location.protocol !== "about:";
let screen = null;

function remember(place, how) {
  if (hasAddress) history[how](null, "", `#${new URLSearchParams(place)}`);
}

function setHeader(crumbs, facts) {
  document.getElementById("crumbs").replaceChildren(...crumbs.filter(Boolean));
  document.getElementById("facts").textContent = facts.join("  ·  ");
}

function open(kernel) {
  remember(kernel === null ? {} : { kernel }, "pushState");
  show(kernel, 0);
}

function showHistory(kernel, step) {
  const shown = content.histories[kernel];
  screen = historyScreen(shown, (at) => remember({ ...(content.overview && { kernel }), step: at }, "replaceState"));
  main.replaceChildren(screen.element);
  screen.go(step);
  const back = content.overview && html("button", { id: "back", title: "Back to the model (Esc)", onclick: () => open(null) }, content.title);
  setHeader([back, html("h1", {}, content.overview ? shown.name : content.title)], content.overview ? [shown.about] : content.facts);
}

function show(kernel, step) {
  if (!content.overview && content.histories.length) return showHistory(0, step);
  if (content.histories[kernel]) return showHistory(kernel, step);
  screen = null;
  setHeader([html("h1", {}, content.title)], content.facts);
  if (content.units) return main.replaceChildren(unitsFigure(content.units));
  const tuning = () => html("div.tuning", {}, content.trials.map(trialPlot));
  main.replaceChildren(content.overview ? overviewScreen(content.overview, content.histories.length ? open : null) : tuning());
  // A graph that is wider than its panel starts in the middle, where its inputs are.
  const fused = main.querySelector(".fused .body");
  if (fused) fused.scrollLeft = (fused.scrollWidth - fused.clientWidth) / 2;
}

function showAddress() {
  const place = new URLSearchParams(location.hash.slice(1));
  show(place.get("kernel"), Number.parseInt(place.get("step")) || 0);
}

const KEYS = {
  ArrowLeft: (event) => screen.step(-1, event.shiftKey),
  ArrowUp: (event) => screen.step(-1, event.shiftKey),
  ArrowRight: (event) => screen.step(1, event.shiftKey),
  ArrowDown: (event) => screen.step(1, event.shiftKey),
  Home: () => screen.go(0),
  End: () => screen.go(Infinity),
  Escape: () => content.overview && open(null),
};

document.addEventListener("keydown", (event) => {
  if (!screen || !KEYS[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  KEYS[event.key](event);
});

document.getElementById("theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
});

addEventListener("popstate", showAddress);
showAddress();
