// The page can be read without this script, which only keeps the reader's place.

// Older browsers do not open the rows that hold a link's target.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  for (let row = target.closest("details"); row; row = row.parentElement.closest("details")) {
    row.open = true;
  }
  target.scrollIntoView();
  target.focus({ preventScroll: true });
}
addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);

// A row that is closed from far down would leave its heading, and the focus, above the screen.
addEventListener("toggle", ({ target }) => {
  if (!target.open) target.firstElementChild.scrollIntoView({ block: "nearest" });
}, true);
