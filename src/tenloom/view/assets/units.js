// An accelerator's units side by side: what each does in every cycle, and when it waits.

const TINTS = ["accent", "teal", "violet", "good", "orange", "warn"];
const MOST_ZOOM = 8; // Doublings.
const SHOWN_KINDS = 5;

function unitsFigure({ cycles, seconds, lanes }) {
  const number = (count) => Math.round(count).toLocaleString("en");
  const byTime = lanes.flatMap((lane) => lane.totals).sort((a, b) => b[1] - a[1]);
  const kinds = [...new Set(byTime.map(([kind]) => kind))].filter((kind) => kind !== "stall");
  const tint = (kind) => `--tint: var(--${kind === "stall" ? "bad" : (TINTS[kinds.indexOf(kind)] ?? "faint")})`;

  const share = ([kind, count]) =>
    html("div", { style: tint(kind), title: `${number(count)} cycles` }, html("span", {}, kind), html("span", {}, `${((100 * count) / cycles).toFixed(1)}%`));
  const legend = (lane) => html("div.unit", {}, title(`${lane.name} unit`), lane.totals.slice(0, SHOWN_KINDS).map(share));
  const bar = ({ start, end, kind, hint }) => {
    const [y, height] = kind === "stall" ? [0.47, 0.06] : [0.12, 0.76];
    const tip = svg("title", {}, `cycles ${number(start)} to ${number(end)}\n${hint}`);
    return svg("rect", { x: start, width: end - start, y, height, style: tint(kind), "data-kind": kind }, tip);
  };
  const row = (lane) => svg("svg.lane", { viewBox: `0 0 ${cycles} 1`, preserveAspectRatio: "none" }, lane.bars.map(bar));

  const axis = html("div.cycles");
  const sheet = html("div", {}, lanes.map(row), axis);
  const scroller = html("div.lanes", {}, sheet);
  function zoom(doublings) {
    const middle = (scroller.scrollLeft + scroller.clientWidth / 2) / (scroller.scrollWidth || 1);
    const marks = Math.min(cycles, 8 << doublings);
    sheet.style.width = percent(1 << doublings);
    axis.replaceChildren(...Array.from({ length: marks }, (_, at) => html("span", {}, number((at * cycles) / marks))));
    scroller.scrollLeft = middle * scroller.scrollWidth - scroller.clientWidth / 2;
  }
  zoom(0);
  const slider = html("input", { id: "zoom", type: "range", min: 0, max: MOST_ZOOM, value: 0, oninput: () => zoom(Number(slider.value)) });
  const about = `${number(cycles)} cycles, ${duration(seconds)} by the model. Hover over a bar for its instruction.`;
  return html("div.units", {}, html("div.aside", {}, about, html("label", {}, "Zoom", slider)), html("div", {}, lanes.map(legend)), scroller);
}
