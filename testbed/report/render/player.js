"use strict";
{
  const byId = (id) => document.getElementById(id);
  const run = JSON.parse(byId("playback").textContent);
  const [player, slider] = [byId("player"), byId("slider")];
  const [MARKING, DROPPING, PAUSED] = [1, 2, 4];
  const count = run.frames.length;
  const FRAME_MS = Math.min(500, 20000 / count);
  const FULL_QUEUE = Math.max(run.peak, 50); // so that a few packets never look like congestion
  const [THICKEST, WIDEST] = run.crowded ? [3, 10] : [11, 26];
  const colors = new Map(run.colors);

  function unpack({ dtype, bdata }) {
    const bytes = Uint8Array.from(atob(bdata), (character) => character.charCodeAt(0));
    return new { u1: Uint8Array, u2: Uint16Array, u4: Uint32Array }[dtype](bytes.buffer);
  }
  const [loads, queues, states] = [run.loads, run.queues, run.states].map(unpack);

  function set(element, attributes) {
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  }
  const shape = (tag, attributes) =>
    byId("links").appendChild(set(document.createElementNS(byId("links").namespaceURI, tag), attributes));

  function span(parent, properties, style) {
    const element = parent.appendChild(Object.assign(document.createElement("span"), properties));
    Object.assign(element.style, style);
    return element;
  }

  // Places are percentages, so that the drawing fills any screen.
  const tiers = Math.max(1, ...run.nodes.map((node) => node[2]));
  const inTier = new Map();
  for (const [, , tier] of run.nodes) inTier.set(tier, (inTier.get(tier) ?? 0) + 1);
  const nodes = run.nodes.map(([name, across, tier, isSwitch, labelled]) => {
    const [x, y, peers] = [100 * across, 100 - (100 * tier) / tiers, inTier.get(tier)];
    const box = span(
      byId("nodes"),
      { textContent: labelled ? name : "", title: name, className: isSwitch ? "switch" : "" },
      { left: `${x}%`, top: `${y}%`, maxWidth: `${99 / peers}%`, fontSize: peers > 10 ? "0.7em" : "" },
    );
    return { name, x, y, box };
  });
  const along = (a, b, share) => [`${a.x + (b.x - a.x) * share}%`, `${a.y + (b.y - a.y) * share}%`];

  function line(a, b, share, attributes) {
    const [[x1, y1], [x2, y2]] = [along(a, b, 0), along(a, b, share)];
    return shape("line", { x1, y1, x2, y2, ...attributes });
  }

  const links = run.links.map((ends) => ends.map((end) => nodes[end]));
  const faults = run.faults.map(([label, first, after, struck, hosts]) => {
    const halos = struck.map((link) => line(...links[link], 1, { class: "halo", "stroke-width": THICKEST + 12 }));
    return { label, first, after, halos, hosts };
  });
  for (const link of links) line(...link, 1, { class: "wire", "stroke-width": run.crowded ? 0.3 : 2 });
  const ports = links.flatMap(([a, b]) => [[a, b], [b, a]]).map(([a, b]) => ({ a, b, half: line(a, b, 0.5) }));
  for (const port of ports) {
    const [cx, cy] = along(port.a, port.b, 0.3);
    port.disc = shape("circle", { cx, cy, "stroke-width": run.crowded ? 0.7 : 2 });
  }

  function stretch(first, after, properties, style) {
    const [left, width] = [first, after - first].map((frames) => `${(100 * frames) / count}%`);
    span(byId("band"), properties, { left, width, ...style });
  }
  for (let first = 0, after = 1; after <= count; after++) {
    const phase = run.frames[first][0];
    if (run.frames[after]?.[0] === phase) continue;
    if (phase) stretch(first, after, { title: phase }, { background: colors.get(phase) });
    first = after;
  }
  for (const { label, first, after } of faults) stretch(first, after, { title: label, className: "fault" });
  byId("ramp").style.background = `linear-gradient(to right, ${run.shades})`;
  byId("pauses").hidden = !states.some((state) => state & PAUSED);

  function drawPort(port, load, queue, state) {
    const look = `${load} ${queue} ${state}`;
    if (look === port.look) return;
    port.look = look;
    const width = load || state & PAUSED ? THICKEST * (0.25 + 0.0075 * load) : 0;
    set(port.half, { stroke: run.shades[load], "stroke-width": width, class: state & PAUSED ? "paused" : "" });
    const kind = state & DROPPING ? "dropping" : state & MARKING ? "marking" : "";
    set(port.disc, { r: WIDEST * Math.max(Math.sqrt(queue / FULL_QUEUE), kind ? 0.25 : 0), class: kind });
  }

  function show(wanted) {
    const frame = (slider.value = Math.max(0, Math.min(count - 1, wanted)));
    const [phase, detail, time, counts] = run.frames[frame];
    let [depth, deepest] = [0, "No queue"];
    ports.forEach((port, place) => {
      const cell = frame * ports.length + place;
      drawPort(port, loads[cell], queues[cell], states[cell]);
      if (queues[cell] <= depth) return;
      depth = queues[cell];
      const unit = depth === 1 ? run.unit.slice(0, -1) : run.unit;
      deepest = `Deepest queue: ${port.a.name} → ${port.b.name}, ${depth.toLocaleString("en")} ${unit}`;
    });
    const active = faults.filter(({ first, after }) => first <= frame && frame < after);
    const struck = new Set(active.flatMap((fault) => fault.hosts));
    for (const fault of faults) {
      for (const halo of fault.halos) halo.style.display = active.includes(fault) ? "" : "none";
      for (const host of fault.hosts) nodes[host].box.classList.toggle("struck", struck.has(host));
    }
    const texts = { phase, detail, time, deepest, counts };
    texts.faults = active.map((fault) => fault.label).join("\n");
    if (!run.peak) texts.deepest = "";
    for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;
    byId("phase").style.background = phase ? colors.get(phase) : "";
  }

  let timer = null;
  function pause() {
    clearInterval(timer);
    timer = null;
    byId("play").textContent = "Play";
  }
  function toggle() {
    if (timer) return pause();
    if (slider.valueAsNumber === count - 1) show(0);
    byId("play").textContent = "Pause";
    timer = setInterval(() => {
      show(slider.valueAsNumber + 1);
      if (slider.valueAsNumber === count - 1) pause();
    }, FRAME_MS);
  }
  function seek(frame) {
    pause();
    show(frame);
  }

  slider.max = count - 1;
  slider.oninput = () => seek(slider.valueAsNumber);
  byId("play").onclick = toggle;
  byId("fill").hidden = !document.fullscreenEnabled;
  byId("fill").onclick = () => {
    if (document.fullscreenElement) document.exitFullscreen();
    else player.requestFullscreen();
    byId("fill").blur(); // or the next space would press this button again
  };
  // The keys are the player's while most of it is on the screen, and else the page's.
  document.addEventListener("keydown", (event) => {
    const { top, bottom } = player.getBoundingClientRect();
    const middle = (top + bottom) / 2;
    if (middle < 0 || middle > innerHeight || event.ctrlKey || event.altKey || event.metaKey) return;
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) seek(slider.valueAsNumber + step * (event.shiftKey ? 10 : 1));
    else if (event.key === " " && event.target.tagName !== "BUTTON") toggle();
    else return;
    event.preventDefault();
  });
  show(0);
}
