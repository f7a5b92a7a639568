// What every live figure shares: its frame, controls, charts and long jobs.
// live.py puts PALETTE before this file, and one figure's script after it.
//
// A script defines `render({ data, ui, python })`, which makes its controls and charts once.
//   ui.slider({ label, min, max, step, value, format }), or with `log`, or with `values`
//   ui.choice and ui.checks({ label, options, value }); an option is a value, or [value, words]
//   ui.toggle, ui.text and ui.number({ label, value }), and ui.button(label, onClick)
//   ui.chart({ title, height }), and ui.pane({ title }) for HTML of your own
// A control has a `.value`. After any change the kit calls what was given to `ui.draw`, which
// starts each chart with `axes({ x, y })`, adds marks such as `line`, `dots`, `band` and `rule`
// (see `Chart`), and gives `ui.say` a sentence. Long work goes to `ui.job` or `ui.worker`.

const kit = (() => {
  const ink = "var(--sr-ink)";
  const paper = "var(--sr-paper)";
  const SLICE_MS = 12;
  const PATIENCE_S = 10;
  const FONT_PX = 14; // charts are laid out for text of this size, and scale with it

  // Numbers

  const range = (n) => Array.from({ length: n }, (_, i) => i);
  const linspace = (a, b, n) => range(n).map((i) => a + ((b - a) * i) / (n - 1));
  const clamp = (v, low, high) => Math.min(high, Math.max(low, v));
  const raised = (n) => [...String(n)].map((c) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[c] ?? "⁻").join("");

  function number(v, digits = 3) {
    if (v === null || Number.isNaN(v)) return "–";
    if (!Number.isFinite(v)) return v > 0 ? "∞" : "−∞";
    if (v < 0) return `−${number(-v, digits)}`;
    if (v === 0 || (v >= 1e-3 && v < 1e5)) {
      if (v >= 10 ** digits) return Math.round(v).toLocaleString("en");
      return v.toLocaleString("en", { maximumSignificantDigits: digits });
    }
    const [lead, power] = v.toExponential(digits - 1).split("e").map(Number);
    return `${lead === 1 ? "" : `${lead}×`}10${raised(power)}`;
  }

  const percent = (v, decimals = 0) => `${(100 * v).toFixed(decimals)}%`.replace("-", "−");
  const times = (v) => `${number(v)}×`;

  function bytes(v) {
    const power = clamp(Math.floor(Math.log10(Math.max(v, 1)) / 3), 0, 4);
    return `${number(v / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
  }

  // A seeded generator: a Weyl sequence, scrambled by MurmurHash3's finaliser.
  function random(seed) {
    let state = seed | 0;
    function uniform() {
      state = (state + 0x9e3779b9) | 0;
      let z = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
      z = Math.imul(z ^ (z >>> 13), 0xc2b2ae35);
      return ((z ^ (z >>> 16)) >>> 0) / 2 ** 32;
    }
    const normal = () => Math.sqrt(-2 * Math.log(1 - uniform())) * Math.cos(2 * Math.PI * uniform());
    return { uniform, normal };
  }

  // Colours

  const look = (kind) => ({ colour: PALETTE.colours[kind], label: PALETTE.labels[kind] });

  function shade(colour, t) {
    const rgb = parseInt(colour.slice(1), 16);
    return [rgb >> 16, (rgb >> 8) & 255, rgb & 255, 255 * clamp(t, 0, 1)];
  }

  const diverging = (t) => shade(PALETTE.colours[t < 0 ? "swiglu" : "relu2"], Math.abs(t));

  // Elements

  function build(node, attributes, children) {
    for (const [name, value] of Object.entries(attributes ?? {})) {
      if (value !== undefined && value !== null && value !== false) node.setAttribute(name, value);
    }
    node.append(...children.flat().filter((child) => child || child === 0));
    return node;
  }

  function html(tag, attributes, ...children) {
    const node = build(document.createElement(tag), attributes, children);
    // JupyterLab would take the arrow keys and Enter from a focused control for its own shortcuts.
    if (node.tabIndex >= 0) node.setAttribute("data-lm-suppress-shortcuts", "true");
    // The Back button would restore a field's value, and not what was drawn from it.
    if (node.matches("input, select, textarea")) node.setAttribute("autocomplete", "off");
    return node;
  }

  const svg = (tag, attributes, ...children) =>
    build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
  const uniqueId = () => `sr-${Math.random().toString(36).slice(2)}`;

  // Charts

  function defaultTicks({ domain, log }, room) {
    const [low, high] = [Math.min(...domain), Math.max(...domain)];
    const within = (ticks) => ticks.filter((t) => t >= low * (1 - 1e-9) && t <= high * (1 + 1e-9));
    if (log) {
      const first = Math.floor(Math.log10(low));
      const powers = range(Math.ceil(Math.log10(high)) - first + 1).map((i) => first + i);
      const fine = within(powers.flatMap((p) => [1, 2, 5].map((lead) => Number(`${lead}e${p}`))));
      if (fine.length <= room + 1) return fine;
      const stride = Math.ceil(Math.log10(high / low) / room);
      return within(powers.filter((p) => p % stride === 0).map((p) => Number(`1e${p}`)));
    }
    if (!(high > low)) return [low];
    const unit = 10 ** Math.floor(Math.log10((high - low) / room));
    const step = unit * [1, 2, 5, 10].find((lead) => (high - low) / (lead * unit) <= room + 1e-9);
    const first = Math.ceil(low / step - 1e-9);
    const count = Math.floor(high / step + 1e-9) - first + 1;
    return range(count).map((i) => Number(((first + i) * step).toPrecision(12)));
  }

  // Fills in an axis's domain, its ticks, and the words at each tick.
  function describeAxis(axis, room, downwards) {
    if (axis.names) {
      const ends = [-0.5, axis.names.length - 0.5];
      const ticks = range(axis.names.length);
      return { ...axis, domain: downwards ? ends.reverse() : ends, ticks, words: axis.names };
    }
    const ticks = axis.hidden ? [] : (axis.ticks ?? defaultTicks(axis, Math.max(2, room)));
    return { ...axis, ticks, words: ticks.map((tick) => (axis.format ?? number)(tick)) };
  }

  function scale({ domain, log }, from, to) {
    const [warp, unwarp] = log ? [Math.log, Math.exp] : [Number, Number];
    const [a, b] = domain.map(warp);
    const place = (v) => clamp(from + ((warp(v) - a) / (b - a || 1)) * (to - from), -1e5, 1e5);
    place.invert = (pixel) => unwarp(a + ((pixel - from) / (to - from)) * (b - a));
    place.limit = (v) => clamp(v, Math.min(...domain), Math.max(...domain));
    return place;
  }

  const pen = ({ colour = ink, width = 2, dash, opacity = 1 }) =>
    `fill:none;stroke:${colour};stroke-width:${width};opacity:${opacity};` +
    `stroke-dasharray:${dash ? "5 4" : "none"}`;
  const brush = ({ colour = ink, opacity = 1, hollow, width = 1.5 }) =>
    hollow ? pen({ colour, opacity, width }) : `fill:${colour};opacity:${opacity}`;
  const finite = (point) => point.every(Number.isFinite);

  class Chart {
    constructor(pane, { title, height = 260, square = false }, redraw) {
      Object.assign(this, { height, square, redraw, handles: [] });
      this.svg = svg("svg", { role: "img", "aria-label": title ?? "Chart" });
      this.stage = html("div", { class: "sr-stage" }, this.svg);
      this.legend = html("div", { class: "sr-legend" });
      this.clipId = uniqueId();
      pane.append(this.stage, this.legend);
    }

    clear(zoom) {
      this.width = Math.max(200, (this.stage.clientWidth || 600) / zoom);
      this.keys = new Set();
      this.grid = svg("g", { class: "sr-grid" });
      this.marks = svg("g");
      this.notes = svg("g", { class: "sr-notes" });
      this.svg.setAttribute("viewBox", `0 0 ${this.width} ${this.height}`);
      this.svg.replaceChildren(this.grid, this.marks, this.notes);
      this.legend.replaceChildren();
    }

    axes({ x, y }) {
      y = describeAxis(y, Math.floor(this.height / 48), true);
      const longest = Math.max(0, ...y.words.map((word) => String(word).length));
      let left = (y.label ? 20 : 2) + (longest ? 8 + 6.6 * longest : 0);
      let right = this.width - (x.hidden ? 2 : 16);
      const below = (x.label ? 19 : 3) + (x.hidden ? 0 : 19);
      const top = 9;
      let bottom = this.height - below;
      if (this.square) {
        const side = Math.min(right - left, bottom - top);
        left += (right - left - side) / 2;
        [right, bottom] = [left + side, top + side];
      }
      x = describeAxis(x, Math.floor((right - left) / 60), false);
      Object.assign(this, { x: scale(x, left, right), y: scale(y, bottom, top) });
      this.box = { x: left, y: top, width: right - left, height: bottom - top };
      this.fullHeight = bottom + below;
      this.svg.setAttribute("viewBox", `0 0 ${this.width} ${this.fullHeight}`);

      const add = (...element) => this.grid.append(svg(...element));
      const label = (words, at) => add("text", { "text-anchor": "middle", ...at }, String(words));
      x.ticks.forEach((tick, i) => {
        if (!x.names) add("path", { d: `M${this.x(tick)},${top}V${bottom}` });
        label(x.words[i], { x: this.x(tick), y: bottom + 16 });
      });
      y.ticks.forEach((tick, i) => {
        if (!y.names) add("path", { d: `M${left},${this.y(tick)}H${right}` });
        label(y.words[i], { x: left - 6, y: this.y(tick) + 4, "text-anchor": "end" });
      });
      if (!x.hidden) add("path", { class: "sr-axis", d: `M${left},${bottom}H${right}` });
      if (x.label) label(x.label, { class: "sr-name", x: (left + right) / 2, y: this.fullHeight - 4 });
      if (y.label) {
        const edge = left - 8 - (longest ? 8 + 6.6 * longest : 0);
        const transform = `translate(${edge},${(top + bottom) / 2}) rotate(-90)`;
        label(y.label, { class: "sr-name", transform });
      }
      const spill = 5; // so that a dot on the edge stays whole
      const visible = { x: left - spill, y: top - spill };
      Object.assign(visible, { width: right - left + 2 * spill, height: bottom - top + 2 * spill });
      add("clipPath", { id: this.clipId }, svg("rect", visible));
      this.marks.setAttribute("clip-path", `url(#${this.clipId})`);
    }

    add(tag, attributes, ...children) {
      return this.marks.appendChild(svg(tag, attributes, ...children));
    }

    key(label, style = {}, shape = "line") {
      if (!label || this.keys.has(label)) return;
      this.keys.add(label);
      const sample = {
        line: () => svg("path", { d: "M0,6H18", style: pen({ ...style, opacity: 1 }) }),
        dot: () => svg("circle", { cx: 9, cy: 6, r: 4, style: brush(style) }),
        area: () => svg("rect", { x: 3, width: 12, height: 12, rx: 2, style: brush(style) }),
      }[shape]();
      const swatch = svg("svg", { viewBox: "0 0 18 12", "aria-hidden": "true" }, sample);
      this.legend.append(html("span", {}, swatch, label));
    }

    path(points) {
      let joined = false;
      const steps = points.map((point) => {
        const pixel = finite(point) ? [this.x(point[0]), this.y(point[1])] : [NaN];
        const command = joined ? "L" : "M";
        joined = finite(pixel);
        return joined ? command + pixel.map((v) => v.toFixed(1)) : "";
      });
      return steps.join("");
    }

    line(points, style = {}) {
      this.key(style.label, style);
      return this.add("path", { d: this.path(points), style: pen(style) });
    }

    dots(points, style = {}) {
      this.key(style.label, style, "dot");
      const pixels = points.filter(finite).map(([x, y]) => [this.x(x), this.y(y)]);
      const dot = ([cx, cy]) => svg("circle", { cx, cy, r: style.r ?? 3.5 });
      return this.add("g", { style: brush(style) }, pixels.filter(finite).map(dot));
    }

    band(points, style = {}) {
      style = { opacity: 0.18, ...style };
      this.key(style.label, style, "area");
      const edge = (side) => points.filter(finite).map((point) => [point[0], point[side]]);
      const d = this.path([...edge(1), ...edge(2).reverse()]);
      return this.add("path", { d, style: brush(style) });
    }

    rect(x0, y0, x1, y1, style = {}) {
      this.key(style.label, style, "area");
      const d = this.path([[x0, y0], [x1, y0], [x1, y1], [x0, y1]]);
      return this.add("path", { d: d && `${d}Z`, style: brush(style) });
    }

    arrow(from, to, style = {}) {
      this.line([from, to], style);
      const [x, y] = [this.x(to[0]), this.y(to[1])];
      const angle = (Math.atan2(y - this.y(from[1]), x - this.x(from[0])) * 180) / Math.PI;
      const transform = `translate(${x},${y}) rotate(${angle})`;
      this.add("path", { d: "M2,0L-9,-5V5Z", transform, style: brush(style) });
    }

    rule({ x, y }, style = {}) {
      style = { colour: PALETTE.grey, width: 1.2, ...style };
      this.key(style.label, style);
      const { x: left, y: top, width, height } = this.box;
      const upright = x !== undefined;
      const d = upright ? `M${this.x(x)},${top}v${height}` : `M${left},${this.y(y)}h${width}`;
      this.add("path", { d, style: pen(style) });
      if (!style.text) return;
      if (!upright) return this.text(this.x.invert(left), y, style.text, { dx: 5, dy: -5 });
      const side = this.x(x) > left + width / 2 ? { anchor: "end", dx: -5 } : { dx: 5 };
      this.text(x, this.y.invert(top), style.text, { ...side, dy: 12 });
    }

    text(x, y, words, { anchor = "start", dx = 0, dy = 0, bold = false } = {}) {
      const at = { x: this.x(x) + dx, y: this.y(y) + dy };
      const attributes = { ...at, "text-anchor": anchor, "font-weight": bold && 650 };
      if (finite([at.x, at.y])) this.notes.append(svg("text", attributes, words));
    }

    image(columns, rows, colourAt, { smooth = false } = {}) {
      const pixels = new ImageData(columns, rows);
      for (let j = 0; j < rows; j++) {
        for (let i = 0; i < columns; i++) pixels.data.set(colourAt(i, j), 4 * (j * columns + i));
      }
      const canvas = html("canvas", { width: columns, height: rows });
      canvas.getContext("2d", { willReadFrequently: true }).putImageData(pixels, 0, 0);
      const style = `image-rendering:${smooth ? "auto" : "pixelated"}`;
      const picture = { href: canvas.toDataURL(), preserveAspectRatio: "none", style };
      return this.add("image", { ...this.box, ...picture });
    }

    // A point that moves by mouse, touch or arrow keys. It outlives each redraw, to keep its focus.
    handle({ label, value, colour = ink, step = 0.1, snap = false, anywhere = false, onChange }) {
      const knob = html("button", { type: "button", class: "sr-handle", style: `color:${colour}` });
      const handle = { value, label, knob };
      const move = (point) => {
        handle.value = [this.x, this.y].map((axis, i) => {
          if (!snap) return Math.round(1e6 * axis.limit(point[i])) / 1e6 + 0; // or 0.3 − 3 × 0.1 is not 0
          const lowest = Math.ceil(axis.limit(-Infinity) / step - 1e-9);
          const highest = Math.floor(axis.limit(Infinity) / step + 1e-9);
          return clamp(Math.round(point[i] / step), lowest, highest) * step + 0; // never −0
        });
        onChange?.(handle.value);
        this.redraw();
      };
      const follow = (event) => {
        const frame = this.svg.getBoundingClientRect();
        const unit = this.width / frame.width;
        const [x, y] = [event.clientX - frame.left, event.clientY - frame.top];
        move([this.x.invert(x * unit), this.y.invert(y * unit)]);
      };
      knob.onpointerdown = (event) => knob.setPointerCapture(event.pointerId);
      knob.onpointermove = (event) => knob.hasPointerCapture(event.pointerId) && follow(event);
      knob.onkeydown = (event) => {
        const [across, up] = [["ArrowLeft", "ArrowRight"], ["ArrowDown", "ArrowUp"]].map(
          ([less, more]) => (event.key === more) - (event.key === less),
        );
        if (!across && !up) return;
        event.preventDefault();
        const [x, y] = handle.value;
        const rightwards = Math.sign(this.x.invert(1) - this.x.invert(0));
        const upwards = Math.sign(this.y.invert(0) - this.y.invert(1));
        move([x + across * rightwards * step, y + up * upwards * step]);
      };
      if (anywhere) {
        this.svg.style.cursor = "pointer";
        this.svg.addEventListener("click", follow);
      }
      this.stage.append(knob);
      this.handles.push(handle);
      return handle;
    }

    placeHandles() {
      for (const { knob, label, value: [x, y] } of this.handles) {
        knob.style.left = `${(100 * this.x(x)) / this.width}%`;
        knob.style.top = `${(100 * this.y(y)) / this.fullHeight}%`;
        knob.ariaLabel = `${label}, at ${number(x)}, ${number(y)}. Move it with the arrow keys.`;
      }
    }
  }

  // Controls. `place` puts one on the page, and `changed` asks for a redraw.

  function controls(place, changed) {
    // Ties an element to a value: `read` takes it from the element, and `write` shows it there.
    function bind(element, { value, onChange }, read, write) {
      const control = {
        element,
        get value() {
          return value;
        },
        set value(next) {
          write((value = next));
        },
        disable(reason) {
          for (const input of element.querySelectorAll("input, select")) input.disabled = true;
          element.append(html("small", {}, reason));
        },
      };
      element.addEventListener("input", () => {
        control.value = read();
        onChange?.(value);
        changed();
      });
      write(value);
      place(element);
      return control;
    }

    const field = (kind, label, input, output) =>
      html("label", { class: `sr-control sr-${kind}` }, html("span", {}, label, output), input);
    const pairs = (options) =>
      options.map((o) => (Array.isArray(o) ? o : [o, PALETTE.labels[o] ?? String(o)]));

    function pills(type, label, options) {
      const name = uniqueId();
      const inputs = options.map(() => html("input", { type, name }));
      const items = options.map(([value, words], i) => {
        const colour = PALETTE.colours[value];
        const dot = colour && html("i", { style: `color:${colour}` });
        return html("label", { class: "sr-pill" }, inputs[i], html("span", {}, dot, words));
      });
      const role = type === "radio" ? "radiogroup" : "group";
      const group = { class: "sr-control sr-pills", role, "aria-label": label };
      return [html("div", group, html("span", {}, label), html("div", {}, items)), inputs];
    }

    function slider(options) {
      const { label, min = 0, max = 1, log, format = number } = options;
      // A logarithmic slider is a list of values too, each rounded to two digits.
      const spaced = () => linspace(Math.log(min), Math.log(max), 61).map(Math.exp);
      const rounded = () => [...new Set(spaced().map((v) => Number(v.toPrecision(2))))];
      const values = options.values ?? (log ? rounded() : null);
      const step = options.step ?? (max - min) / 100;
      const ends = values ? { min: 0, max: values.length - 1, step: 1 } : { min, max, step };
      const input = html("input", { type: "range", "aria-label": label, ...ends });
      const output = html("b", { "aria-hidden": "true" });
      const nearest = (v) => {
        const gaps = values.map((other) => (other === v ? 0 : Math.abs(other - v) || Infinity));
        return gaps.indexOf(Math.min(...gaps));
      };
      const read = () => (values ? values[input.valueAsNumber] : input.valueAsNumber);
      const write = (v) => {
        input.value = values ? nearest(v) : v;
        input.style.setProperty("--fill", percent((input.value - ends.min) / (input.max - ends.min)));
        input.ariaValueText = output.textContent = format(v);
      };
      const element = field("slider", label, input, output);
      const control = bind(element, { value: values?.[0] ?? min, ...options }, read, write);
      const setMax = (most) => {
        input.max = most;
        control.value = Math.min(control.value, most);
      };
      return Object.defineProperty(control, "max", { get: () => Number(input.max), set: setMax });
    }

    function choice(settings) {
      const options = pairs(settings.options);
      const position = (v) => options.findIndex(([value]) => value === v);
      settings = { value: options[0][0], ...settings };
      if (options.length > 5) {
        const menu = html("select", {}, options.map(([, words]) => html("option", {}, words)));
        const read = () => options[menu.selectedIndex][0];
        const write = (v) => (menu.selectedIndex = position(v));
        return bind(field("menu", settings.label, menu), settings, read, write);
      }
      const [element, inputs] = pills("radio", settings.label, options);
      const read = () => options[inputs.findIndex((input) => input.checked)][0];
      const write = (v) => inputs.forEach((input, i) => (input.checked = i === position(v)));
      return bind(element, settings, read, write);
    }

    function checks(settings) {
      const options = pairs(settings.options);
      const [element, inputs] = pills("checkbox", settings.label, options);
      const read = () => options.filter((_, i) => inputs[i].checked).map(([value]) => value);
      const write = (v) => inputs.forEach((input, i) => (input.checked = v.includes(options[i][0])));
      return bind(element, { value: [], ...settings }, read, write);
    }

    function toggle(settings) {
      const input = html("input", { type: "checkbox" });
      const element = html("label", { class: "sr-control sr-toggle" }, input, settings.label);
      const write = (v) => (input.checked = v);
      return bind(element, { value: false, ...settings }, () => input.checked, write);
    }

    // The box keeps whatever is typed, and says so when its value is only the start of that.
    function text({ maxLength = 200, ...settings }) {
      const input = html("input", { type: "text", "aria-label": settings.label, spellcheck: "false" });
      const notice = html("small", { "aria-live": "polite" });
      const read = () => [...input.value].slice(0, maxLength).join("");
      const write = (v) => {
        if (read() !== v) input.value = v;
        notice.textContent = read() === input.value ? "" : `Only the first ${number(maxLength)} characters are used.`;
      };
      const element = field("text", settings.label, input);
      element.append(notice);
      return bind(element, { value: "", ...settings }, read, write);
    }

    // Its value is NaN while the box holds no number.
    function numeric(settings) {
      const input = html("input", { type: "number", step: "any", min: settings.min, max: settings.max });
      const write = (v) => Object.is(input.valueAsNumber, v) || (input.valueAsNumber = v);
      const element = field("text sr-number", settings.label, input);
      return bind(element, { value: NaN, ...settings }, () => input.valueAsNumber, write);
    }

    function button(label, onClick) {
      const element = html("button", { type: "button", class: "sr-button" }, label);
      element.onclick = () => {
        onClick();
        changed();
      };
      place(element);
      return element;
    }

    return { slider, choice, checks, toggle, text, number: numeric, button };
  }

  // The frame

  function frame({ name, title, caption, alt }) {
    const enlarge = html("button", { type: "button", class: "sr-enlarge" }, "Full screen");
    const body = html("div", { class: "sr-body" });
    const readout = html("div", { class: "sr-readout", "aria-live": "polite" });
    const root = html(
      "figure",
      { class: "sr-figure", "data-figure": name },
      html("div", { class: "sr-head" }, html("b", {}, title), document.fullscreenEnabled && enlarge),
      html("div", { class: "sr-alt" }, alt),
      body,
      html("figcaption", {}, caption),
    );
    const enlarged = () => root.matches(":fullscreen");
    enlarge.onclick = () => (enlarged() ? document.exitFullscreen() : root.requestFullscreen());
    root.onfullscreenchange = () => (enlarge.textContent = enlarged() ? "Close" : "Full screen");
    return { root, body, readout };
  }

  // Python, where the page has one. `link()` gives the widget that carries messages to it.
  function python(link) {
    const absent = "This needs Python. Run its cell again, and if that fails, reload the page.";
    const late =
      `Python has not answered for ${PATIENCE_S} seconds. If it is busy, the answer will still ` +
      "come. If it was restarted, run this cell again.";
    let forget = null;
    return {
      get present() {
        return Boolean(link());
      },
      // Only the latest request is answered. A restart sends no word, so a long silence gives
      // `receive` a problem, which the real reply may still follow.
      ask(request, receive) {
        forget?.();
        const [widget, id] = [link(), uniqueId()];
        const timer = setTimeout(() => receive({ problem: late }), 1000 * PATIENCE_S);
        const hear = (reply) => reply.id === id && (forget(), receive(reply));
        forget = () => (clearTimeout(timer), widget?.off("msg:custom", hear));
        try {
          widget.on("msg:custom", hear);
          widget.send({ ...request, id });
        } catch {
          hear({ id, problem: absent });
        }
      },
    };
  }

  // Draws a figure into `el`, and returns the function that takes it down.
  function mount({ model, el, link = () => model }, render) {
    const spec = model.get("spec");
    const { root, body, readout } = frame(spec);
    el.append(root);
    const charts = [];
    const workers = [];
    const painters = [];
    let group = null; // the strip of controls, or row of panes, that is being filled
    let pending = 0;
    let job = null;
    let closed = false;

    function place(kind, element) {
      if (group?.className !== kind) group = body.appendChild(html("div", { class: kind }));
      return group.appendChild(element);
    }

    function paint() {
      cancelAnimationFrame(pending);
      pending = 0;
      const zoom = (parseFloat(getComputedStyle(root).fontSize) || FONT_PX) / FONT_PX;
      charts.forEach((chart) => chart.clear(zoom));
      painters.forEach((painter) => painter());
      charts.forEach((chart) => chart.placeHandles());
    }

    function redraw() {
      if (!closed) pending ||= requestAnimationFrame(paint);
    }

    function pane({ title, grow = 1 } = {}) {
      const content = html("div");
      const heading = title && html("div", { class: "sr-title" }, title);
      place("sr-row", html("div", { class: "sr-pane", style: `flex-grow:${grow}` }, heading, content));
      return content;
    }

    const ui = {
      ...controls((element) => place("sr-controls", element), redraw),
      root,
      pane,
      redraw,
      row: () => (group = null),
      readout: () => (group = body.appendChild(readout)), // here, and not after the first panes
      draw: (painter) => painters.push(painter),
      still: (prepare) => (root.prepareStill = () => Promise.resolve(prepare()).then(paint)),
      chart(options = {}) {
        charts.push(new Chart(pane(options), options, redraw));
        return charts.at(-1);
      },
      say(sentence) {
        if (readout.dataset.said === sentence) return; // or a screen reader would repeat it
        readout.dataset.said = sentence;
        readout.style.minHeight = `${readout.offsetHeight}px`; // or it would shake what is below it
        const parts = sentence.split("**").map((part, i) => (i % 2 ? html("b", {}, part) : part));
        readout.replaceChildren(...parts);
      },
      get running() {
        return job !== null;
      },
      stop() {
        job = null;
        readout.ariaBusy = "false";
        redraw();
      },
      async job(generate) {
        const steps = (job = generate());
        readout.ariaBusy = "true";
        try {
          for (let done = false; !done; ) {
            await new Promise((resume) => setTimeout(resume));
            const end = performance.now() + SLICE_MS;
            do done = job !== steps || steps.next().done;
            while (!done && performance.now() < end);
            redraw();
          }
        } finally {
          if (job === steps) ui.stop();
        }
      },
      worker(main, ...helpers) {
        const source = new Blob([`${helpers.join("\n")}\n(${main})();`], { type: "text/javascript" });
        workers.push(new Worker(URL.createObjectURL(source)));
        return workers.at(-1);
      },
      async asset(name) {
        const view = await model.get("assets")[name];
        return new Uint8Array(view.buffer, view.byteOffset, view.byteLength).slice();
      },
    };

    const cleanUp = render({ el: root, data: spec.data, ui, python: python(link) });
    // Near the controls, however many charts follow.
    if (!readout.parentNode) (body.querySelector(".sr-row") ?? body).append(readout);
    paint();
    let width = body.clientWidth;
    function refit() {
      if (closed || body.clientWidth === width) return;
      width = body.clientWidth;
      readout.style.minHeight = "";
      paint();
    }
    // A frame later, since it is an error for an observer to resize what it observes.
    const watcher = new ResizeObserver(() => requestAnimationFrame(refit));
    root.addEventListener("fullscreenchange", () => {
      // Where it can, the full screen holds all but the caption.
      root.style.fontSize = readout.style.minHeight = "";
      const spills = () => root.lastChild.offsetTop > root.clientHeight;
      let size = parseFloat(getComputedStyle(root).fontSize);
      for (paint(); root.matches(":fullscreen") && size > FONT_PX && spills(); paint()) {
        root.style.fontSize = `${(size = Math.max(FONT_PX, 0.95 * size))}px`;
      }
    });
    watcher.observe(body);
    const printing = matchMedia("print");
    printing.addEventListener("change", paint);

    return () => {
      closed = true;
      job = null;
      cancelAnimationFrame(pending);
      watcher.disconnect();
      printing.removeEventListener("change", paint);
      workers.forEach((worker) => worker.terminate());
      if (typeof cleanUp === "function") cleanUp();
      root.remove();
    };
  }

  // The site moves each asset into a script of its own, because fetch() fails over file://.
  async function loadAsset(holder) {
    if (holder.dataset.src && !holder.textContent) {
      holder.textContent = await new Promise((resolve, reject) => {
        const script = html("script", { src: holder.dataset.src });
        script.onload = () => resolve(script.payload);
        script.onerror = () => reject(new Error(`could not load ${holder.dataset.src}`));
        document.head.append(script);
      });
    }
    const text = atob(holder.textContent);
    const content = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) content[i] = text.charCodeAt(i);
    return content;
  }

  // Mounts a figure's HTML for as long as it is on the page. A copied cell has the same id.
  function standAlone(id, spec, render) {
    for (const el of document.querySelectorAll(`#${id}:has(> .sr-unstarted)`)) {
      el.querySelector(".sr-unstarted").remove();
      const assets = {};
      for (const holder of el.querySelectorAll("[data-asset]")) {
        Object.defineProperty(assets, holder.dataset.asset, { get: () => loadAsset(holder) });
      }
      const model = { get: (key) => ({ spec, assets })[key] };
      let takeDown = null;
      const follow = () => {
        if (!el.isConnected) takeDown = takeDown?.();
        else takeDown ??= mount({ model, el, link: () => globalThis[`${id}-python`] }, render);
      };
      follow();
      new ResizeObserver(() => setTimeout(follow)).observe(el); // leaving the page is a resize too
    }
  }

  return {
    ...PALETTE,
    ...{ ink, paper, look, shade, diverging, html, svg, mount, standAlone },
    ...{ range, linspace, clamp, number, percent, times, bytes, random },
  };
})();
