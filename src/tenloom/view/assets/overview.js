// A model: its fused graph beside the table of its kernels.

const order = { column: "Time", descending: true };

function meter(fraction, text) {
  return html("span.meter", {}, html("span.track", {}, html("i", { style: `width: ${percent(Math.min(fraction, 1))}` })), text);
}

function columnsOf(usages) {
  const total = sum(usages.map((usage) => usage.seconds));
  const longest = largest(usages.map((usage) => usage.seconds));
  const measured = (name, width, key, show) => ({ name, width, figure: true, key: (usage) => usage[key] ?? -1, cell: (usage) => (usage[key] === null ? "–" : show(usage[key])) });
  return [
    { name: "#", width: 46, key: (usage) => usages.indexOf(usage), cell: (usage) => String(usages.indexOf(usage) + 1) },
    { name: "Kernel", key: (usage) => usage.name, cell: (usage) => [html("b", {}, usage.name), html("span.aside", {}, [...new Set(usage.layers)].join(", "))] },
    { name: "Result", width: 204, key: (usage) => usage.result, cell: (usage) => [html("code", {}, usage.result), usage.arithmetic && html("span.aside", {}, `computed in ${usage.arithmetic}`)] },
    { name: "Calls", width: 60, figure: true, key: (usage) => usage.layers.length, cell: (usage) => String(usage.layers.length) },
    measured("Time", 78, "seconds", duration),
    measured("Share of run", 116, "seconds", (seconds) => meter(seconds / longest, `${((100 * seconds) / (total || 1)).toFixed(1)}%`)),
    measured("GFLOP/s", 84, "gflops", (rate) => rate.toFixed(1)),
    measured("Share of peak", 124, "of_peak", (share) => meter(share, `${(100 * share).toFixed(0)}%`)),
  ];
}

function kernelTable(usages, open) {
  const table = html("table", { id: "kernels" });
  const columns = columnsOf(usages);
  const sortBy = ({ name, figure }) => {
    Object.assign(order, { column: name, descending: order.column === name ? !order.descending : Boolean(figure) });
    fill();
  };
  const heading = (column) => {
    const sorted = column.name !== order.column ? null : order.descending ? "descending" : "ascending";
    return html(`th.${column.figure ? "figure" : ""}`, { "aria-sort": sorted, style: column.width && `width: ${column.width}px` }, html("button", { onclick: () => sortBy(column) }, column.name));
  };
  const row = (usage, at) => {
    const link = open && { tabindex: 0, onclick: () => open(at), onkeydown: (event) => event.key === "Enter" && open(at) };
    const cells = columns.map((column) => html(`td.${column.figure ? "figure" : ""}`, {}, column.cell(usage)));
    return html("tr", { "data-kernel": at, title: `${usage.name}\n${usage.result}`, ...link }, cells);
  };
  function fill() {
    const { key } = columns.find((column) => column.name === order.column);
    const compare = (a, b) => ((key(a) > key(b)) - (key(a) < key(b))) * (order.descending ? -1 : 1);
    const numbers = [...usages.keys()].sort((a, b) => compare(usages[a], usages[b]));
    table.replaceChildren(html("thead", {}, html("tr", {}, columns.map(heading))), html("tbody", {}, numbers.map((at) => row(usages[at], at))));
  }
  fill();
  return table;
}

function overviewScreen({ graph, usages }, open) {
  const advice = open && html("span.aside", {}, "Pick one to step through its schedule");
  const table = panel("kernels", [title("Kernels"), advice], content.notes.map((note) => html("div.warning", {}, note)), kernelTable(usages, open));
  const fused = graph && panel("fused", title("Fused graph"), drawGraph(graph, { open }));
  const screen = html("div.overview", {}, fused, table);
  // Pointing at a kernel in either panel lights it up in both.
  screen.addEventListener("pointerover", (event) => {
    const kernel = event.target.closest("[data-kernel]")?.dataset.kernel;
    for (const each of screen.querySelectorAll("[data-kernel]")) each.classList.toggle("lit", each.dataset.kernel === kernel);
    if (fused && table.contains(event.target)) reveal(fused.lastChild, fused.querySelector(".lit"));
  });
  return screen;
}
