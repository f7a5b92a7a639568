// Steps through the programs of both Triton kernels. All addresses come from the simulator's trace.

const FLOAT_BYTES = 4;

// The steps that have run, up to and including a step of a program.
function soFar(programs, program, step) {
  return [...programs.slice(0, program).flat(), ...programs[program].slice(0, step + 1)];
}

// Every place in a loaded block is multiplied, whether its mask let a weight through or not.
function weights(steps) {
  const loads = steps.filter((step) => step.argument === "rows_ptr");
  const sum = (count) => loads.reduce((total, load) => total + count(load), 0);
  return { read: sum((load) => load.offsets.length), multiplied: sum((load) => load.size) };
}

function render({ data, ui }) {
  const { hidden, width, runs, code } = data;
  const [hot, cool] = [kit.colours.relu2, kit.series[0]];

  const [kernels, names] = [Object.keys(runs), Object.keys(data.live)];
  const tileNames = Object.keys(runs[kernels[0]][names[0]]);
  const opening = runs[kernels[0]][names[0]][tileNames[0]];
  const loads = opening.map((steps) => weights(steps).read);
  const chosen = () => runs[kernel.value][input.value][tile.value];
  const firstLoad = (steps) => Math.max(0, steps.findIndex((s) => s.argument === "rows_ptr"));
  // Programs differ in their number of steps, so a new one is shown at its first load.
  const onChange = () => {
    program.max = chosen().length - 1;
    step.max = chosen()[program.value].length;
    step.value = firstLoad(chosen()[program.value]) + 1;
  };
  const kernel = ui.choice({ label: "Kernel", options: kernels, onChange });
  const input = ui.choice({ label: "Activations", options: names, onChange });
  const tile = ui.choice({ label: "Tile, rows × columns", options: tileNames, onChange });
  ui.row();
  const program = ui.slider({
    ...{ label: "Program", min: 0, max: opening.length - 1, step: 1, onChange },
    value: loads.lastIndexOf(Math.max(...loads)),
  });
  const step = ui.slider({ label: "Step", min: 1, max: opening[0].length, step: 1, value: 2 });
  ui.readout();
  const memory = ui.chart({ title: "Memory", height: 350 });
  const total = ui.chart({ title: "Work so far", height: 350 });
  ui.row();
  const listing = ui.pane({ title: "The lines that touch memory" });

  function drawMemory(live, programs, p, s) {
    const [left, below] = [-2, hidden + 1];
    memory.axes({
      x: { domain: [left - 1, width + 0.5], hidden: true },
      y: { domain: [below + 1.3, -2], hidden: true },
    });
    // Where an offset into each argument is drawn. Activations stand beside the rows they scale,
    // and a chunk's sums stand on the outputs that they will be added to.
    const output = (i) => [i % width, below];
    const place = {
      h_ptr: (i) => [left, i],
      rows_ptr: (i) => [i % width, Math.floor(i / width)],
      out_ptr: output,
      sums_ptr: output,
    };
    // One path for all the cells of a colour: an element for each would be slow to draw.
    const paint = (argument, offsets, { colour, opacity = 1 }) => {
      const cells = [...offsets].map(place[argument]).map(([x, y]) => {
        const [x0, x1, y0, y1] = [x + 0.07, x + 0.93, y + 0.09, y + 0.91];
        return `${memory.path([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])}Z`;
      });
      memory.add("path", { d: cells.join(""), style: `fill:${colour};fill-opacity:${opacity}` });
    };
    const sizes = { h_ptr: hidden, rows_ptr: hidden * width, out_ptr: width };
    for (const [argument, size] of Object.entries(sizes)) {
      paint(argument, kit.range(size), { colour: kit.grey, opacity: 0.2 });
    }
    const now = programs[p][s];
    memory.key("This step", { colour: hot }, "area");
    memory.key("Earlier", { colour: cool, opacity: 0.45 }, "area");
    for (const argument of ["rows_ptr", "out_ptr", "sums_ptr"]) {
      const earlier = soFar(programs, p, s - 1);
      const offsets = earlier.filter((a) => a.argument === argument).flatMap((a) => a.offsets);
      paint(argument, new Set(offsets), { colour: cool, opacity: 0.45 });
    }
    paint(now.argument, now.offsets, { colour: hot });
    const firing = live.flatMap((on, i) => (on ? [place.h_ptr(i)] : []));
    const centres = firing.map(([x, y]) => [x + 0.5, y + 0.5]);
    memory.dots(centres, { colour: kit.ink, r: 2.2, label: "Non-zero" });

    const [rows, columns] = tile.value.split(" × ").map(Number);
    const [x, y] = [programs[p].at(-1).offsets[0] % width, programs[p][0].offsets[0]];
    const corners = [[x, y], [x + columns, y], [x + columns, y + rows], [x, y + rows], [x, y]];
    memory.line(corners, { colour: kit.ink, width: 1.5 });
    memory.text(left + 0.5, -0.6, "h", { anchor: "middle", bold: true });
    memory.text(width / 2, -0.6, "rows", { anchor: "middle", bold: true });
    memory.text(-0.2, below + 0.9, "out", { anchor: "end", bold: true });
  }

  function drawTotal(programs, p, s) {
    const [count, dense] = [programs.length, hidden * width];
    total.axes({
      x: { label: "Program", names: kit.range(count).map(String) },
      y: { label: "Weights", domain: [0, dense * 1.05] },
    });
    total.key("Read", { colour: hot }, "area");
    total.key("Multiplied", { colour: cool }, "area");
    for (let i = 0; i <= p; i++) {
      const { read, multiplied } = weights(soFar(programs, i, i < p ? Infinity : s));
      const opacity = i < p ? 0.5 : 1;
      total.rect(i - 0.38, 0, i - 0.02, read, { colour: hot, opacity });
      total.rect(i + 0.02, 0, i + 0.38, multiplied, { colour: cool, opacity });
    }
    const share = kit.range(count).map((i) => [i, (dense * (i + 1)) / count]);
    total.line(share, { colour: kit.grey, dash: true, label: "Dense product" });
  }

  function describe(programs, p, s) {
    const [rows, columns] = tile.value.split(" × ").map(Number);
    const { argument, offsets, size } = programs[p][s];
    const [count, alive] = [offsets.length, weights(programs[p]).read / columns];
    const action = {
      h_ptr: s
        ? `fetches ${count} activations again, to multiply by them`
        : `reads ${count} activations, and finds that it needs **${alive} of its ${rows} rows**`,
      rows_ptr: `loads **${count} weights** into a block with room for ${size}`,
      out_ptr: `adds its ${count} sums to the output, atomically`,
      sums_ptr: `stores its ${count} sums, for a second kernel to add up`,
    }[argument];
    const [{ read, multiplied }, dense] = [weights(programs.flat()), hidden * width];
    return (
      `Program ${p} ${action}. The whole launch reads **${read * FLOAT_BYTES} of the matrix's ` +
      `${dense * FLOAT_BYTES} bytes**, multiplies **${multiplied} of its ${dense} weights**, and ` +
      `writes ${programs.length * programs[p].at(-1).offsets.length} sums.`
    );
  }

  ui.draw(() => {
    const programs = chosen();
    const p = Math.min(program.value, programs.length - 1);
    const s = Math.min(step.value, programs[p].length) - 1;
    drawMemory(data.live[input.value], programs, p, s);
    drawTotal(programs, p, s);
    const lines = code[kernel.value].map(([line, text]) =>
      kit.html("div", { class: line === programs[p][s].line ? "sr-on" : "" }, text),
    );
    listing.replaceChildren(kit.html("div", { class: "sr-code" }, ...lines));
    ui.say(describe(programs, p, s));
  });
}
