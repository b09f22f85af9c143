// pycortex draws the brain. This colours it, and replaces its controls, which know none of our layers.
async function (description) {
  const byId = (id) => document.getElementById(`nt-${id}`);
  const HEMISPHERES = ["left", "right"];
  let view, picked;

  function add(parent, tag, attributes = {}, text = "") {
    const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return element;
  }

  function complain(text) {
    Object.assign(byId("problem"), { textContent: text, hidden: !text });
  }

  async function fetched(file, size) {
    const reply = await fetch(file, { method: size ? "HEAD" : "GET" });
    if (!reply.ok || (size && Number(reply.headers.get("Content-Length") ?? size) < size && !reply.headers.has("Content-Encoding")))
      throw new Error(`The file ${file} is missing or incomplete. Copy the viewer's whole folder, or make it again.`);
    return reply;
  }

  const unpacked = (text, Kind) => new Kind(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);
  const rounded = (number) => String(Number(number.toPrecision(3))).replace("-", "−");
  const layer = () => view.layers[byId("layer").selectedIndex];

  function column({ names, codes }) {
    const numbers = codes && unpacked(codes, Int32Array);
    return (point) => names[numbers ? numbers[point] : 0];
  }

  function named(points) {
    const kind = column(points.kind), region = column(points.region);
    return (point) => `${kind(point)} ${points.label[point]}` + (region(point) ? `, in ${region(point)}` : "");
  }

  async function read(number) {
    const reply = await fetched(`views/${number}.bin`);
    const own = await new Response(reply.body.pipeThrough(new DecompressionStream("gzip"))).json();
    for (const points of own.pointSets) {
      const point = unpacked(points.point, Int32Array);
      points.at = new Map(Array.from(unpacked(points.at, Int32Array), (vertex, k) => [vertex, point[k]]));
      points.name = named(points);
    }
    for (const each of own.layers) {
      const numbers = each.numbers && unpacked(each.numbers, Float32Array);
      each.value = numbers ? (point) => (isNaN(numbers[point]) ? "" : rounded(numbers[point])) : column(each.text);
      Object.assign(each, { rgba: unpacked(each.rgba, Uint8Array), points: own.pointSets[each.points] });
    }
    const partners = own.partners;
    if (partners) {
      const sheet = partners.sheet?.map((axis) => unpacked(axis, Float32Array));
      Object.assign(partners, { name: named(partners), of: unpacked(partners.of, Int32Array), sheet });
    }
    return own;
  }

  // Capturing keeps the keys from pycortex's own shortcuts.
  const commands = {};
  addEventListener("keypress", (event) => {
    event.stopImmediatePropagation();
    if (!event.ctrlKey && !event.metaKey && commands[event.key]) {
      event.preventDefault();
      commands[event.key]();
    }
  }, true);
  add(document.head, "link", { rel: "icon", href: "data:," });
  byId("title").textContent = document.title = description.title || "neurotopo";
  if (description.back) Object.assign(byId("back"), { href: description.back, hidden: false });
  description.views.forEach((name) => add(byId("view"), "option", {}, name));
  byId("view").hidden = !description.views[0];

  if (location.protocol === "file:")
    return complain("Browsers do not load a brain's meshes from a file. Run “neurotopo view FOLDER”, and open the address that it prints.");
  if (!validator.webgl || !validator.vtex(3, 5))
    return complain("This browser has no WebGL, which the viewer needs. Turn on its hardware acceleration, or use another browser.");
  try {
    await Promise.all(Object.entries(description.files).map(([file, size]) => fetched(file, size)));
  } catch (error) {
    return complain(error.message);
  }
  const slow = setTimeout(complain, 60000, "The brain's mesh has not loaded. If it is damaged, make the viewer again.");
  while (window.viewer?.loaded.state() !== "resolved" || !viewer.active.data[0].verts.length)
    await new Promise((wake) => setTimeout(wake, 30));
  clearTimeout(slow);

  const surface = viewer.surfs[0].surf, { camera, controls } = viewer, canvas = viewer.canvas[0];
  const colours = viewer.active.data[0].verts[0];
  // For each of the mesh's vertices, in the order that it is drawn, fsaverage's number of it.
  const numbers = colours.map(({ array }) =>
    Int32Array.from({ length: array.length / 4 }, (_, k) =>
      [1, 256, 65536].reduce((sum, weight, part) => sum + weight * Math.round(255 * array[4 * k + part]), 0)));

  function paint() {
    const { points, rgba } = layer();
    colours.forEach((attribute, side) => {
      attribute.array.fill(0);
      numbers[side].forEach((vertex, k) => {
        const point = points.at.get(vertex), alpha = rgba[4 * point + 3] / 255;
        if (alpha) attribute.array.set([...rgba.subarray(4 * point, 4 * point + 3)].map((c) => (c / 255) * alpha).concat(alpha), 4 * k);
      });
      attribute.needsUpdate = true;
    });
    viewer.schedule();
    drawLegend();
    describe();
  }

  function drawLegend() {
    const { categories, ramp, limits, opaqueAt } = layer(), WIDTH = 240;
    const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
    Object.assign(svg.style, { font: "13px system-ui, sans-serif", fill: "#222", display: "block" });
    byId("legend").replaceChildren(svg);
    let y = 0;
    for (const [name, fill] of categories || []) {
      add(svg, "rect", { y: y + 3, width: 12, height: 12, fill });
      add(svg, "text", { x: 18, y: (y += 18) - 4 }, name);
    }
    if (ramp) {
      const gradient = add(svg, "linearGradient", { id: "nt-ramp" }), [low, high] = limits;
      ramp.forEach((colour, k) => add(gradient, "stop", { offset: k / (ramp.length - 1), "stop-color": colour }));
      add(svg, "rect", { y: 16, width: WIDTH, height: 12, fill: "url(#nt-ramp)" });
      add(svg, "text", { y: (y = 42) }, rounded(low));
      add(svg, "text", { x: WIDTH, y, "text-anchor": "end" }, rounded(high));
      if (low < 0 && high > 0) {
        const x = (WIDTH * low) / (low - high);
        add(svg, "rect", { id: "nt-zero", x: x - 1, y: 13, width: 2, height: 18 });
        add(svg, "text", { x: Math.min(Math.max(x, 4), WIDTH - 4), y: 11, "text-anchor": "middle" }, "0");
      }
    }
    if (opaqueAt) add(svg, "text", { y: (y += 18), fill: "#555" }, `Faded where fitted r < ${opaqueAt.toFixed(2)}`);
    const box = svg.getBBox();
    svg.setAttribute("width", Math.ceil(Math.max(box.x + box.width, WIDTH)));
    svg.setAttribute("height", y + 5);
  }

  function describe() {
    const own = layer(), point = own.points.at.get(picked), lines = [];
    const partner = view.partners?.of[view.pointSets[0].at.get(picked)];
    if (point !== undefined) lines.push(own.points.name(point), `${own.name}: ${own.value(point) || "none"}`);
    else if (picked !== undefined) {
      const nLeft = numbers[0].length;
      lines.push(picked < nLeft ? `lh vertex ${picked}` : `rh vertex ${picked - nLeft}`, "It has no data.");
    }
    if (partner !== undefined) lines.push(`Partner: ${partner < 0 ? "none" : view.partners.name(partner)}`);
    const sheet = view.partners?.sheet;
    if (sheet && partner >= 0) lines.push(`at x = ${rounded(sheet[0][partner])}, y = ${rounded(sheet[1][partner])} mm`);
    byId("pick").textContent = lines.join("\n");
    byId("sheet").hidden = byId("sheet-note").hidden = !sheet;
    byId("sheet-note").textContent = `The model's sheet. ${own.isOnSheet ? "Each unit has the colour of its vertex." : "A clicked vertex's partner is marked on it. To colour it, choose a layer that is not of the partners."}`;
    byId("name").textContent = byId("view").value.length > 30 ? byId("view").value : "";
    if (sheet) drawSheet(sheet, partner);
  }

  function drawSheet(axes, marked) {
    const context = byId("sheet").getContext("2d"), side = byId("sheet").width, { rgba, isOnSheet } = layer();
    const ends = (pick, start) => axes.map((axis) => axis.reduce((end, v) => (isNaN(v) ? end : pick(end, v)), start));
    const low = ends(Math.min, Infinity), high = ends(Math.max, -Infinity);
    const scale = (side - 30) / Math.max(high[0] - low[0], high[1] - low[1]);
    const place = (unit) => [15 + scale * (axes[0][unit] - low[0]), side - 15 - scale * (axes[1][unit] - low[1])];
    const size = Math.max(2, (0.8 * side) / Math.sqrt(axes[0].length));
    const dot = (unit) => context.fillRect(...place(unit).map((v) => v - size / 2), size, size);
    context.clearRect(0, 0, side, side);
    context.fillStyle = "#eee";
    axes[0].forEach((_, unit) => dot(unit));
    if (isOnSheet)
      view.partners.of.forEach((unit, point) => {
        context.fillStyle = `rgb(${rgba.subarray(4 * point, 4 * point + 3)},${rgba[4 * point + 3] / 255})`;
        if (unit >= 0) dot(unit);
      });
    if (!(marked >= 0)) return;
    for (const [strokeStyle, lineWidth] of [["#fff", 9], ["#000", 4]]) {
      Object.assign(context, { strokeStyle, lineWidth }).beginPath();
      context.arc(...place(marked), 13, 0, 2 * Math.PI);
      context.stroke();
    }
  }

  // Fits the vertices that have data into the part of the window that the panel leaves.
  function frame() {
    const mix = viewer.setMix(), positions = [], outward = new THREE.Vector3();
    surface.object.updateMatrixWorld(true);
    HEMISPHERES.forEach((hemisphere, side) => {
      const matrix = surface.sheets[0][hemisphere].matrixWorld, isCut = surface.hemis[hemisphere].attributes.auxdat.array;
      numbers[side].forEach((vertex, k) => {
        if (!layer().points.at.has(vertex) || (mix > 0.5 && isCut[4 * k])) return;
        const { pos, norm } = mriview.get_position(surface.picker.posdata[hemisphere], mix, 0.5, k);
        positions.push(pos.applyMatrix4(matrix));
        outward.add(norm);
      });
    });
    if (!positions.length) return;
    if (mix <= 0.5) {
      controls.setAzimuth((Math.atan2(outward.y, outward.x) * 180) / Math.PI - 90);
      controls.setAltitude((Math.acos(outward.normalize().z) * 180) / Math.PI);
    }
    const [right, up, back] = cameraAxes(), panel = byId("panel").offsetWidth;
    const [x, y, z] = [right, up, back].map((axis) =>
      positions.reduce(([low, high], p) => [Math.min(low, p.dot(axis)), Math.max(high, p.dot(axis))], [Infinity, -Infinity]));
    const perPixel = 1.15 * Math.max((x[1] - x[0]) / (viewer.width - panel), (y[1] - y[0]) / viewer.height);
    const middle = (axis, [low, high], shift = 0) => axis.multiplyScalar((low + high) / 2 - shift);
    controls.setRadius(perPixel / sizeOfPixel(1) + (z[1] - z[0]) / 2);
    controls.setTarget(middle(right, x, (sizeOfPixel(controls.radius) * panel) / 2).add(middle(up, y)).add(middle(back, z)).toArray());
    viewer.schedule();
  }

  const sizeOfPixel = (distance) => (2 * distance * Math.tan((camera.fov * Math.PI) / 360)) / viewer.height;

  function cameraAxes() {
    controls._momentum.change = [0, 0];
    controls.update(camera);
    return [[1, 0, 0], [0, 1, 0], [0, 0, 1]].map((axis) => new THREE.Vector3(...axis).applyQuaternion(camera.quaternion));
  }

  function zoom(event) {
    event.stopImmediatePropagation();
    if (event.target !== canvas) return;
    event.preventDefault();
    const [right, up] = cameraAxes(), before = controls.radius;
    controls.setRadius(before * Math.exp(0.002 * Math.max(-200, Math.min(200, event.deltaY * (event.deltaMode ? 18 : 1)))));
    const step = sizeOfPixel(before - controls.radius);
    right.multiplyScalar(step * (event.offsetX - viewer.width / 2));
    up.multiplyScalar(step * (viewer.height / 2 - event.offsetY));
    controls.setTarget(controls.target.clone().add(right).add(up).toArray());
    viewer.schedule();
  }

  function unfold(mix) {
    byId("unfold").value = mix;
    viewer.setMix(mix);
    frame();
  }

  function stepLayer(step) {
    byId("layer").selectedIndex = (byId("layer").selectedIndex + step + view.layers.length) % view.layers.length;
    paint();
  }

  async function save() {
    const legend = new Image(), ratio = canvas.width / viewer.width, panel = byId("panel").offsetWidth;
    legend.src = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(byId("legend").firstChild))}`;
    await legend.decode();
    const lines = [description.title, byId("view").value, view.simulated && "Simulated data", layer().name].filter(Boolean);
    const top = 20 * lines.length + 24 + legend.height, width = viewer.width - panel;
    const picture = Object.assign(document.createElement("canvas"), { width: ratio * width, height: ratio * (top + viewer.height) });
    const context = picture.getContext("2d");
    context.scale(ratio, ratio);
    context.fillStyle = "#fff";
    context.fillRect(0, 0, width, top);
    for (const isShown of [false, true]) { // the picture is taken without the crosshair
      HEMISPHERES.forEach((hemisphere) => (surface.picker.markers[hemisphere].visible = isShown));
      viewer.draw();
      if (!isShown) context.drawImage(canvas, -panel, top, viewer.width, viewer.height);
    }
    Object.assign(context, { fillStyle: "#222", font: "14px system-ui, sans-serif" });
    lines.forEach((line, k) => context.fillText(line, 12, 22 + 20 * k, width - 24));
    context.drawImage(legend, 12, 20 * lines.length + 12);
    Object.assign(document.createElement("a"), { href: picture.toDataURL(), download: `${lines.join(", ").replace(/[^\p{L}\p{N}, ()-]/gu, "_").slice(0, 150)}.png` }).click();
  }

  async function choose() {
    const number = byId("view").selectedIndex, before = byId("layer").value;
    try {
      const chosen = await read(number);
      if (number !== byId("view").selectedIndex) return;
      view = chosen;
    } catch (error) {
      byId("view").selectedIndex = view?.number ?? number;
      return complain(error.message);
    }
    complain("");
    view.number = number;
    byId("title").textContent = document.title = [description.title, view.simulated && "Simulated data"].filter(Boolean).join(" · ") || "neurotopo";
    byId("layer").replaceChildren(...view.layers.map(({ name }) => new Option(name, name, false, name === before)));
    if (description.views[0]) history.replaceState(null, "", `#${encodeURIComponent(description.views[number])}`);
    paint();
    document.body.dataset.view = number;
  }

  viewer.renderer.setClearColor(0xffffff, 1);
  surface.picker.callback = (_, hemisphere, k) => ((picked = numbers[HEMISPHERES.indexOf(hemisphere)][k]), describe());
  surface.picker.callback_nonpick = () => ((picked = undefined), describe());
  byId("view").selectedIndex = Math.max(description.views.indexOf(decodeURIComponent(location.hash.slice(1))), 0);
  await choose();
  if (!view) return;
  addEventListener("wheel", zoom, { capture: true, passive: false });
  Object.assign(commands, { "+": () => stepLayer(1), "=": () => stepLayer(1), "-": () => stepLayer(-1) });
  Object.assign(commands, { r: () => unfold(0), i: () => unfold(0.5), f: () => unfold(1), t: frame, S: save });
  byId("view").onchange = choose;
  byId("layer").onchange = paint;
  byId("unfold").oninput = () => unfold(Number(byId("unfold").value));
  byId("reset").onclick = frame;
  byId("save").onclick = save;
  unfold(1);
  document.body.dataset.ready = "true";
}
