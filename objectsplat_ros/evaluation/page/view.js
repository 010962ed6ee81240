// Names are the user's text, so they reach the page only through textContent.
const { scene, grid, rooms, objects } = JSON.parse(one("#content").textContent);
const byId = new Map(objects.map((object) => [object.id, object]));
const canvas = one("canvas");
const gl = canvas.getContext("webgl2");
const viewer = gl && new Viewer(gl, null);
const orbit = new Orbit(canvas, redraw);
const MAX_ROWS = 500;
const ALIKE = { inside: "in", within: "in", upon: "on", a: "", an: "", the: "" };
const shapes = { grid: [], rooms: [], box: [] };
let arrays = null;
let [mode, chosen, found, pendingFrame] = ["color", null, null, 0];

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const title = (object) => `${object.name} ${object.id}`;
const wordsOf = (text) =>
  (text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [])
    .map((word) => (Object.hasOwn(ALIKE, word) ? ALIKE[word] : word))
    .filter(Boolean);

function redraw() {
  cancelAnimationFrame(pendingFrame);
  pendingFrame = requestAnimationFrame(() => {
    const on = Object.fromEntries(all(".tools input").map((box) => [box.id, box.checked]));
    const [sheets, wires] = [on.grid ? shapes.grid : [], on.rooms ? shapes.rooms : []];
    viewer?.draw(orbit, { ...on, mode, sheets, wires: [...wires, ...shapes.box] });
    one("#grid-keys").hidden = !on.grid;
    const tags = on.rooms ? rooms.map((room) => tag(room, room.center, "")) : [];
    if (chosen) {
      const [x, y, z] = chosen.center;
      tags.push(tag(chosen, [x, y, z + chosen.size_m[2] / 2], "chosen"));
    }
    one("#tags").replaceChildren(...tags);
  });
}

function tag(named, point, className) {
  const [x, y] = orbit.project(point) ?? [-1e4, 0];
  const made = Object.assign(element("span", title(named)), { className });
  Object.assign(made.style, { left: `${x}px`, top: `${y}px` });
  return made;
}

/** What a search did not find is dimmed. */
function paint() {
  if (!arrays) return;
  const owners = new Uint32Array(arrays.labels);
  const lit = found && new Set(found.map((object) => object.id));
  for (const name of ["color", "object"]) {
    const colors = new Uint8Array(arrays[name].slice());
    for (let n = 0; lit && n < owners.length; n++) {
      if (lit.has(owners[n])) continue;
      colors.fill(25 + (colors[3 * n] + colors[3 * n + 1] + colors[3 * n + 2]) / 14, 3 * n, 3 * n + 3);
    }
    viewer.store(name, colors);
  }
  redraw();
}

/** Two triangles for each run of cells with one value. */
function gridCorners(cells, value) {
  const [corners, [x0, y0, z]] = [[], grid.origin];
  for (let start = 0, end = 1; start < cells.length; start = end++) {
    while (end % grid.width && cells[end] === cells[start]) end++;
    if (cells[start] !== value) continue;
    const [x, y] = [start % grid.width, Math.floor(start / grid.width)];
    for (const [along, up] of [[0, 0], [1, 0], [1, 1], [0, 0], [1, 1], [0, 1]]) {
      corners.push(x0 + (x + along * (end - start)) * grid.cell_m, y0 + (y + up) * grid.cell_m, z);
    }
  }
  return corners;
}

function boxEdges({ center, size_m, orientation_xyzw: [, , z, w] }) {
  const [cosine, sine] = [w * w - z * z, 2 * z * w];
  const corner = (bits) => {
    const [a, b, c] = size_m.map((side, k) => side * (((bits >> k) & 1) - 0.5));
    return [center[0] + a * cosine - b * sine, center[1] + a * sine + b * cosine, center[2] + c];
  };
  const starts = [0, 1, 2, 3, 4, 5, 6, 7];
  return starts.flatMap((bits) =>
    [1, 2, 4].flatMap((bit) => (bits & bit ? [] : [...corner(bits), ...corner(bits | bit)])));
}

/** The object that a point of the canvas shows. */
function objectAt(x, y) {
  const [eye, ray] = orbit.ray(x, y);
  const from = eye.map((value, k) => ((value - scene.low[k]) / scene.side_m) * 65535);
  const [right, up] = orbit.axes().map((axis) => ray.map((_, k) =>
    ray[(k + 1) % 3] * axis[(k + 2) % 3] - ray[(k + 2) % 3] * axis[(k + 1) % 3]));
  // Seen along the ray, a triangle is hit if it lies round the origin.
  const positions = new Uint16Array(arrays.positions);
  const [u, v, depth] = [right, up, ray].map(([a, b, c]) =>
    Float64Array.from({ length: scene.counts.vertices }, (_, n) =>
      a * (positions[3 * n] - from[0]) + b * (positions[3 * n + 1] - from[1]) +
      c * (positions[3 * n + 2] - from[2])));
  const [triangles, backs] = [new Uint32Array(arrays.triangles), !one("#cutaway").checked];
  let [nearest, hit] = [Infinity, -1];
  for (let n = 0; n < triangles.length; n += 3) {
    const [a, b, c] = [triangles[n], triangles[n + 1], triangles[n + 2]];
    const sides = [u[b] * v[c] - u[c] * v[b], u[c] * v[a] - u[a] * v[c], u[a] * v[b] - u[b] * v[a]];
    const area = sides[0] + sides[1] + sides[2];
    if (!(area > 0 || (backs && area < 0)) || sides.some((side) => side * area < 0)) continue;
    const away = (sides[0] * depth[a] + sides[1] * depth[b] + sides[2] * depth[c]) / area;
    const shares = sides.map(Math.abs);
    if (away > 0 && away < nearest) [nearest, hit] = [away, triangles[n + shares.indexOf(Math.max(...shares))]];
  }
  return byId.get(new Uint32Array(arrays.labels)[hit]);
}

function choose(object, approach = false) {
  chosen = object;
  shapes.box = object && arrays ? [{ ...viewer.shape("box", boxEdges(object)), color: [1, 1, 1] }] : [];
  all("#list button").forEach((row) => row.setAttribute("aria-pressed", +row.value === object?.id));
  one("#chosen").hidden = !object;
  redraw();
  if (!object) return;
  if (approach) {
    orbit.target = [...object.center];
    orbit.distance = Math.max(3, 3 * Math.hypot(...object.size_m));
  }
  one("#chosen h2").textContent = object.name;
  const picture = one("#chosen img");
  picture.hidden = !object.picture;
  if (object.picture) picture.src = `data:image/jpeg;base64,${object.picture}`;
  const link = (id) => byId.has(id) &&
    Object.assign(element("button", title(byId.get(id))), { onclick: () => choose(byId.get(id), true) });
  const metres = (values, between) => `${values.map((value) => value.toFixed(2)).join(between)} m`;
  const facts = {
    Id: `${object.id}`,
    "Name's score": object.score.toFixed(2),
    On: link(object.rests_on),
    Inside: link(object.inside),
    Room: object.room && `${object.room_name} ${object.room}`,
    Size: metres(object.size_m, " × "),
    Centre: metres(object.center, ", "),
    Views: `${object.views}`,
    "Last seen": object.last_seen,
  };
  const pairs = Object.entries(facts).filter(([, value]) => value);
  one("#chosen dl").replaceChildren(
    ...pairs.flatMap(([name, value]) => [element("dt", name), element("dd", value)]));
}

/** "On table", "in kitchen 2" and the like. */
function places(object) {
  const [base, container] = [byId.get(object.rests_on), byId.get(object.inside)];
  const room = object.room && `in ${object.room_name} ${object.room}`;
  return [base && `on ${title(base)}`, container && `in ${title(container)}`, room].filter(Boolean);
}

/** Each part of a query, up to its next "on" or "in", has to fit the title or one place. */
function fits(object, words) {
  const parts = words.join(" ").split(/ (?=(?:on|in) )/);
  const has = (text, part) => {
    const own = wordsOf(text);
    const isWhole = (word) => /^(\d+|on|in)$/.test(word);
    return part.split(" ").every((word) =>
      own.some((each) => (isWhole(word) ? each === word : each.startsWith(word))));
  };
  const inRoom = object.room && has(`${object.room_name} ${object.room}`, parts[0]);
  return has(title(object), words.join(" ")) || (parts.length === 1 && inRoom && /\D/.test(parts[0])) ||
    parts.every((part) => (/^(on|in) /.test(part) ? places(object) : [title(object)]).some((text) => has(text, part)));
}

function search() {
  const words = wordsOf(one("#search").value);
  if (words.length > 1 && ["on", "in"].includes(words.at(-1))) words.pop(); // while typing on
  found = words.length ? objects.filter((object) => fits(object, words)) : null;
  const listed = found ?? objects;
  const cut = listed.length > MAX_ROWS ? `; the first ${MAX_ROWS} are listed` : "";
  one("#count").textContent = `${listed.length} of ${objects.length} objects${cut}`;
  one("#list").replaceChildren(...listed.slice(0, MAX_ROWS).map((object) => {
    const swatch = element("i");
    swatch.style.color = object.color;
    const row = element("button", swatch, title(object), element("small", places(object)[0] ?? ""));
    return Object.assign(row, { className: "key", value: object.id, onclick: () => choose(object, true) });
  }));
  paint();
}

async function start() {
  all("#modes button").forEach((button, index, buttons) => {
    button.onclick = () => { mode = button.value; press(buttons, index); redraw(); };
  });
  press(all("#modes button"), 0);
  one(".tools").onchange = redraw;
  one("#grid").disabled = !grid;
  one("#home").onclick = () => { orbit.survey(scene); redraw(); };
  one("#search").oninput = search;
  one("#search").onkeydown = (event) => event.key === "Enter" ? one("#list button")?.click() : undefined;
  orbit.survey(scene);
  search();
  if (!viewer) return "The 3D view needs a browser with WebGL 2.";

  arrays = await inflateArrays(scene);
  viewer.load(scene, arrays);
  const cells = new Int8Array(arrays.grid);
  shapes.grid = [[0, [0.24, 0.86, 0.52]], [100, [1, 0.23, 0.19]]].map(([value, color]) =>
    ({ ...viewer.shape(`cells ${value}`, grid ? gridCorners(cells, value) : []), color }));
  const outlines = rooms.flatMap(({ outline, center }) =>
    outline.flatMap((xy, n) => [...outline.at(n - 1), center[2], ...xy, center[2]]));
  shapes.rooms = [{ ...viewer.shape("outlines", outlines), color: [0.43, 0.64, 0.97] }];
  let pressed = null;
  canvas.onpointerdown = (event) => { pressed = event; };
  canvas.onclick = (event) => {
    const moved = Math.hypot(event.clientX - pressed.clientX, event.clientY - pressed.clientY);
    if (moved < 4) choose(objectAt(event.offsetX, event.offsetY));
  };
  new ResizeObserver(redraw).observe(canvas);
  paint();
  return "";
}

start().then((problem) => { one("#status").textContent = problem; });
