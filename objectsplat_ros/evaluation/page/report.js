const scenes = JSON.parse(one("#scenes").textContent);
const [panel, canvas, statusLine] = ["#viewer", "canvas", "#status"].map(one);
const gl = canvas.getContext("webgl2");
const missedColor = getComputedStyle(one("#missed-key")).color.match(/\d+/g).map((v) => v / 255);
const viewer = gl && new Viewer(gl, missedColor);
const orbit = new Orbit(canvas, redraw);
let chosen = 0;
let place = null;
let pendingFrame = 0;

function redraw() {
  const boxes = Object.fromEntries(all(".tools input").map((box) => [box.id, box.checked]));
  cancelAnimationFrame(pendingFrame);
  pendingFrame = requestAnimationFrame(() => {
    viewer?.draw(orbit, { mode: panel.dataset.mode, ...boxes });
  });
}

function goHome() {
  if (scenes[chosen]) orbit.survey(scenes[chosen]);
  redraw();
}

function chooseMode(index) {
  const buttons = all("#modes button");
  press(buttons, index);
  panel.dataset.mode = buttons[index].value;
  redraw();
}

async function chooseRun(index) {
  chosen = index;
  press(all("#runs button"), index);
  all("article").forEach((article, at) => { article.hidden = at !== index; });
  for (const cell of all("#scores td, #scores th[scope=col]")) {
    cell.classList.toggle("chosen", scenes.length > 1 && cell.cellIndex === index + 1);
  }
  statusLine.textContent = viewer ? "Loading" : "The 3D view needs a browser with WebGL 2.";
  if (!viewer) return;
  const scene = scenes[index];
  const arrays = await inflateArrays(scene);
  if (chosen !== index) return;
  viewer.load(scene, arrays);
  statusLine.textContent = scene?.counts.vertices ? "" : "This run has no surface.";
  // Runs on one bag keep the viewpoint, so that switching between them shows what differs.
  if (scene && scene.place !== place) {
    place = scene.counts.vertices ? scene.place : null;
    goHome();
  }
  redraw();
}

all("#runs button").forEach((button, index) => { button.onclick = () => chooseRun(index); });
all("#modes button").forEach((button, index) => { button.onclick = () => chooseMode(index); });
one(".tools").onchange = redraw;
one("#home").onclick = goHome;
new ResizeObserver(redraw).observe(panel);
chooseMode(0);
chooseRun(0);
