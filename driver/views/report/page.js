// This keeps the reader's place, and builds the jobs of a large batch as they are opened.

// The text is this page's own markup, in which every value is already escaped.
function unpack(body) {
  const packed = body?.querySelector(":scope > noscript");
  if (packed) body.innerHTML = packed.textContent;
}

// A link's target may be in a job that is not built yet, and not every browser opens its rows.
function reveal() {
  const id = location.hash.slice(1);
  unpack(document.getElementById(id.split("/")[0]));
  const target = document.getElementById(id);
  if (!target) return;
  for (let row = target.closest("details"); row; row = row.parentElement.closest("details")) {
    row.open = true;
  }
  target.scrollIntoView();
  target.focus({ preventScroll: true });
}

// A row that is closed from far down would leave its heading, and the focus, above the screen.
function onToggle({ target: row }) {
  if (row.open) unpack(row.lastElementChild);
  else row.firstElementChild.scrollIntoView({ block: "nearest" });
}

addEventListener("hashchange", reveal);
addEventListener("toggle", onToggle, true);
reveal();
