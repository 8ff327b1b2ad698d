const cards = [...document.querySelectorAll("article")], groups = [...document.querySelectorAll("g")];
const box = document.getElementById("search");
const light = (lit) => groups.forEach((group) => group.classList.toggle("dim", !lit(group.dataset.label)));

function filter() {
  const query = box.value.trim().toLowerCase(), words = query.split(/\s+/), shown = new Set();
  for (const card of cards) {
    const text = card.querySelector(".words").textContent.toLowerCase();
    const match = /^\d+$/.test(query) ? card.dataset.label === query : words.every((word) => text.includes(word));
    card.hidden = !match;
    if (match) shown.add(card.dataset.label);
  }
  document.getElementById("count").textContent = query ? `${shown.size} of ${cards.length} match` : "";
  light((label) => !query || shown.has(label));
}

box.addEventListener("input", filter);
for (const card of cards) {
  card.addEventListener("mouseenter", () => light((label) => label === card.dataset.label));
  card.addEventListener("mouseleave", filter);
}
for (const group of groups) group.addEventListener("click", () => { location.hash = `cluster${group.dataset.label}`; });
