/**
 * Adds click-to-zoom and search to a flame graph.
 * @param {number} total The cost that fills the width.
 * @param {number} margin The space left of the frames, in pixels.
 * @param {number} fullWidth The width of the frames, in pixels.
 * @param {number} characterWidth The width of a character, in pixels.
 */
function initFlameGraph(total, margin, fullWidth, characterWidth) {
  const frames = [...document.querySelectorAll("g")].map((group) => {
    const [title, box, text] = group.children;
    const start = Number(group.dataset.start);
    const end = start + Number(group.dataset.cost);
    return { group, box, text, start, end, name: title.textContent, label: group.dataset.label };
  });

  /** @param {{start: number, end: number}} view The cost that is to fill the width. */
  function zoom(view) {
    const scale = fullWidth / (view.end - view.start);
    for (const { group, box, text, start, end, label } of frames) {
      const left = Math.max(start, view.start);
      const width = (Math.min(end, view.end) - left) * scale;
      group.style.display = width > 0 ? "" : "none";
      if (width <= 0) continue;
      const x = margin + (left - view.start) * scale;
      const room = Math.floor((width - 4) / characterWidth);
      box.setAttribute("x", x);
      box.setAttribute("width", width);
      text.setAttribute("x", x + 3);
      let name = label;
      while (name.length > room && name.includes("::")) name = name.slice(name.indexOf("::") + 2);
      text.textContent = room >= name.length ? name : room < 3 ? "" : name.slice(0, room - 1) + "…";
    }
  }

  const search = document.getElementById("search");
  search.textContent = "Search";
  search.addEventListener("click", () => {
    const wanted = prompt("Highlight functions whose name contains:");
    let [cost, reached] = [0, 0];
    for (const frame of frames) {
      const matches = Boolean(wanted) && frame.name.includes(wanted);
      frame.group.classList.toggle("match", matches);
      if (matches && frame.start >= reached) [cost, reached] = [cost + frame.end - frame.start, frame.end];
    }
    search.textContent = wanted ? `Matches: ${((100 * cost) / total).toFixed(1)}%` : "Search";
  });
  for (const frame of frames) frame.group.addEventListener("click", () => zoom(frame));
  document.getElementById("background").addEventListener("click", () => zoom({ start: 0, end: total }));
}
