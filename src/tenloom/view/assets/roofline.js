// Each kernel's rate against its arithmetic intensity, under the machine's limits.

function rooflineFigure({ bandwidth, roofs }, usages, link) {
  const placed = usages.filter((usage) => usage.intensity && usage.gflops);
  const [peaks, total] = [roofs.map((roof) => roof.gflops), sum(usages.map((usage) => usage.seconds))];
  const intensities = [...placed.map((usage) => usage.intensity), ...peaks.map((peak) => peak / bandwidth)];
  const [least, most] = [smallest(intensities) / 2, largest(intensities) * 4];
  const rates = [...placed.map((usage) => usage.gflops), ...peaks, bandwidth * least];
  const [across, up] = [logScale(least, most), logScale(smallest(rates) / 1.5, largest(rates) * 2)];
  const [x, y] = [(intensity) => percent(across.height(intensity)), (rate) => percent(1 - up.height(rate))];
  const number = (value) => String(Number(value.toPrecision(3)));
  const tint = (arithmetic) => `--tint: var(--${TINTS[Math.max(0, roofs.findIndex((roof) => roof.arithmetic === arithmetic))]})`;

  const top = largest(peaks);
  const slope = svg("line", { x1: x(least), y1: y(bandwidth * least), x2: x(top / bandwidth), y2: y(top) });
  const roof = ({ arithmetic, gflops }) =>
    svg(
      "g.roof",
      { style: tint(arithmetic) },
      svg("line", { x1: x(gflops / bandwidth), x2: "100%", y1: y(gflops), y2: y(gflops) }),
      svg("text", { x: "100%", y: y(gflops), dy: -4, "text-anchor": "end" }, `${arithmetic} ${number(gflops)}`),
    );
  const dot = (usage) => {
    const kernel = usages.indexOf(usage);
    const hint = `#${kernel + 1} ${usage.name}\n${number(usage.gflops)} GFLOP/s at ${number(usage.intensity)} FLOP/byte`;
    const attributes = { cx: x(usage.intensity), cy: y(usage.gflops), r: 3 + 9 * Math.sqrt(usage.seconds / total), style: tint(usage.arithmetic) };
    return svg("circle", { ...attributes, ...link({ kernel }) }, svg("title", {}, hint));
  };
  const tick = (value) => svg("text", { x: x(value), y: "100%", dy: 15, "text-anchor": "middle" }, number(value));
  const marks = svg("svg", {}, slope, roofs.map(roof), across.ticks.map(tick), placed.toSorted((a, b) => b.seconds - a.seconds).map(dot));
  const caption =
    `Each dot is a kernel, larger if it takes more of the run. The slope is the memory bandwidth, ${number(bandwidth)} GB/s, ` +
    "and each level line is the peak of one arithmetic. Kernels that only move data are left out.";
  return html("div.roofline", {}, html("p.caption", {}, "GFLOP/s, against FLOP per byte"), plot(up, number, marks), html("p.caption", {}, caption));
}
