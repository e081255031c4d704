"use strict";

// Unpacks plotly.js and the figures, draws them, and says so in <html data-charts>.

function unpack(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).text();
}

async function draw(places) {
  const [library, figures] = await Promise.all([unpack("library"), unpack("figures")]);
  // The page's policy has the hash of this text.
  const script = document.createElement("script");
  script.textContent = library;
  document.head.append(script);
  // The buttons are listed, since some of the others send a chart to a server.
  const buttons = [["zoom2d", "pan2d", "resetScale2d"]];
  const config = { responsive: true, displaylogo: false, modeBarButtons: buttons };
  for (const [at, figure] of JSON.parse(figures).entries()) {
    places[at].textContent = "";
    await Plotly.newPlot(places[at], figure.data, figure.layout, config);
  }
}

const places = document.querySelectorAll(".chart");
draw(places).then(
  () => (document.documentElement.dataset.charts = "drawn"),
  (error) => {
    for (const place of places) {
      if (!place.querySelector("svg")) place.textContent = `This chart failed to draw: ${error}`;
    }
    document.documentElement.dataset.charts = "failed";
    throw error;
  },
);
