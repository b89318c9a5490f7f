// Search and sort the scenes, and enlarge their images. A scene's figures are its data- attributes.
const main = document.querySelector("main");
const bar = document.querySelector(".bar");
const search = document.getElementById("search");
const order = document.getElementById("order");
const dialog = document.querySelector("dialog");
const omittedMatches = document.getElementById("omitted-matches");
const collator = new Intl.Collator(undefined, { numeric: true });
const scenes = Array.from(main.children, (card) => ({ card, name: card.querySelector("h3").textContent }));
const omitted = Array.from(document.querySelectorAll(".omitted li"), (item) => ({ item, name: item.querySelector("b").textContent }));
const sheetVariables = ["--sheet", "--x", "--y", "--w", "--h", "--pitch"];

const normalizeText = (text) => text.normalize().toLowerCase();

// A query may be a scene's file name or path, while the list has its name.
function isMatch(name, query) {
  const stem = query.replace(/^["']|[/\\"']+$/g, "").replace(/.*[/\\]/, "").replace(/(\.[a-z]\w*|\.)+$/, "");
  return [query, stem || query].some((text) => text.split(/\s+/).every((word) => normalizeText(name).includes(word)));
}

function filterScenes() {
  const query = normalizeText(search.value).trim();
  for (const { card, name } of scenes) card.hidden = !isMatch(name, query);
  const matches = query ? omitted.filter(({ name }) => isMatch(name, query)) : [];
  omittedMatches.replaceChildren(...matches.map(({ item }) => item.cloneNode(true)));
  const count = scenes.filter(({ card }) => !card.hidden).length + matches.length;
  document.getElementById("shown").textContent = query ? `${count} of ${scenes.length + omitted.length}` : "";
}

function sortScenes() {
  const { value: key, dataset: { sign } } = order.selectedOptions[0];
  const getRank = ({ card }) => (key in card.dataset ? sign * card.dataset[key] : -Infinity);
  scenes.sort((a, b) => getRank(b) - getRank(a) || collator.compare(a.name, b.name));
  main.replaceChildren();
  for (const { card } of scenes) main.append(card);
}

// Apply `update`, and then scroll back if the top of the results would be under the sticky bar.
function updateResults(update) {
  const position = scrollY;
  update();
  const resultsTop = scrollY + document.getElementById("results").getBoundingClientRect().top;
  scrollTo(0, Math.min(position, resultsTop - bar.offsetHeight));
}

function enlargeImage(element) {
  const copy = element.cloneNode(true);
  const style = getComputedStyle(element);
  for (const name of sheetVariables) copy.style.setProperty(name, style.getPropertyValue(name));
  copy.removeAttribute("tabindex");
  dialog.querySelector("h2").textContent = element.closest("section").querySelector("h3").textContent;
  dialog.querySelector("div").replaceChildren(copy);
  dialog.showModal();
}

search.addEventListener("input", () => updateResults(filterScenes));
order.addEventListener("change", () => updateResults(sortScenes));
dialog.addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => dialog.open || dialog.querySelector("div").replaceChildren());
for (const type of ["click", "keydown"]) {
  main.addEventListener(type, (event) => {
    const element = event.target.closest(".zoomable");
    if (element && (type === "click" || event.key === "Enter")) {
      event.preventDefault();
      enlargeImage(element);
    }
  });
}
// A link to a scene must find it, whatever the search hides.
document.addEventListener("click", ({ target }) => {
  if (target.matches("a[href^='#']")) {
    search.value = "";
    filterScenes();
  }
});
