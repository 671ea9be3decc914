// Drawing the plotly.js figures of charts.py. Their text and grid colours are set in page.css.
async function drawFigure(id, { data, layout }, options = {}) {
  const plotly = await loadLibrary("plotly", "Plotly");
  const style = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    // On a touch screen, dragging scrolls the page.
    dragmode: matchMedia("(any-pointer: coarse)").matches ? false : "zoom",
    modebar: { bgcolor: "transparent", color: "#8794a3", activecolor: "#149c8c" },
  };
  const tools = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };
  await plotly.newPlot(id, data, { ...layout, ...style }, { ...tools, ...options });
}

async function drawCharts() {
  for (const [id, figure] of Object.entries(await decompressBlock("figures").json())) {
    await new Promise((resolve) => setTimeout(resolve)); // lets the page handle input between two charts
    await drawFigure(id, figure);
  }
}
