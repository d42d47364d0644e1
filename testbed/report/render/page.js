"use strict";

const figures = JSON.parse(document.getElementById("figures").textContent);
const linked = [];
let following = false;

// Zooming one chart over time zooms them all.
async function follow(source, change) {
  const whole = change["xaxis.autorange"];
  if (following || !(whole || "xaxis.range" in change || "xaxis.range[0]" in change)) return;
  following = true;
  const range = [...source.layout.xaxis.range];
  const others = linked.filter((plot) => plot !== source);
  await Promise.all(others.map((plot) => Plotly.relayout(plot, { "xaxis.range": [...range] })));
  following = false;
}

async function drawAll() {
  for (const [name, figure] of Object.entries(figures)) {
    document.getElementById(name).style.height = `${figure.layout.height}px`;
  }
  for (const [name, figure] of Object.entries(figures)) {
    const plot = await Plotly.newPlot(name, figure.data, figure.layout, {
      responsive: true,
      displaylogo: false,
      doubleClick: "reset",
      modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
      toImageButtonOptions: { format: "svg", filename: name },
    });
    if (figure.linked) {
      linked.push(plot);
      plot.on("plotly_relayout", (change) => follow(plot, change));
    }
    // One chart at a time, so that the page scrolls while the rest are drawn.
    await new Promise((resolve) => setTimeout(resolve));
  }
  document.body.dataset.drawn = Object.keys(figures).length;
}

drawAll();
