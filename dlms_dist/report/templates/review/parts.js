// What the views are built from. Text is only ever set as text, never as markup.
const dialog = document.querySelector("dialog");
const number = (value) => value.toLocaleString("en");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(100 * share)}%`;
const titleOf = (cluster) => cluster.name ?? `Cluster ${cluster.number}`;

// make("p.faint", { title: "…" }, child, …). The properties are optional, and false children are left out.
function make(tag, ...rest) {
  const [name, ...classes] = tag.split(".");
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  const node = Object.assign(document.createElement(name), properties);
  node.classList.add(...classes);
  node.append(...rest.flat(2).filter(Boolean));
  return node;
}

const button = (text, onclick, more = {}) => make("button", { type: "button", onclick, ...more }, text);
const address = (view, query = {}) => `#${view}?${new URLSearchParams(query)}`;
const link = (text, view, query) => make("a", { href: address(view, query), dir: "auto" }, text);

function form(submit, ...fields) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return make("form", { onsubmit }, ...fields);
}

function tell(text, { isError = false, more } = {}) {
  const message = element("message");
  message.classList.toggle("error", isError);
  const close = button("×", () => (message.hidden = true), { ariaLabel: "Dismiss" });
  message.replaceChildren(make("span", text[0].toUpperCase() + text.slice(1)), ...[more, close].filter(Boolean));
  message.hidden = false;
}

// The rows, or the cluster numbers, that are ticked. They stay so from page to page of a view.
const selection = { rows: new Set(), numbers: new Set(), from: null };

function tick(kind, value, label) {
  const box = make("input", { type: "checkbox", name: kind, value, ariaLabel: `Select ${label}` });
  box.checked = selection[kind].has(value);
  box.onclick = (event) => {
    const boxes = [...document.getElementsByName(kind)];
    const ends = [boxes.indexOf(box), event.shiftKey ? boxes.indexOf(selection.from) : -1];
    if (ends[1] < 0) ends[1] = ends[0];
    select(boxes.slice(Math.min(...ends), Math.max(...ends) + 1), box.checked);
    selection.from = box;
  };
  return box;
}

function select(boxes, isChecked) {
  for (const box of boxes) {
    box.checked = isChecked;
    selection[box.name][isChecked ? "add" : "delete"](Number(box.value));
  }
  showSelection();
}

function clearSelection() {
  selection.rows.clear();
  selection.numbers.clear();
  select(document.querySelectorAll("[name=rows], [name=numbers]"), false);
}

function showSelection() {
  const [rows, numbers] = [[...selection.rows], [...selection.numbers]];
  const merge = button("Merge", () => correct("merge", { numbers }), { disabled: numbers.length < 2 });
  element("selection").hidden = !rows.length && !numbers.length;
  element("selection").replaceChildren(
    make("b", rows.length ? count(rows.length, "item") : count(numbers.length, "cluster")),
    ...(rows.length ? itemActions(rows, route().view === "aside") : [merge]),
    button("Clear", clearSelection),
  );
}

function itemActions(rows, isAside) {
  const moveTo = (to) => correct("move", { rows, to });
  const fresh = button("A new cluster", () => moveTo(null));
  return [
    button("Move to…", () => chooseCluster(`Move ${count(rows.length, "item")} to`, rows, moveTo, fresh), { name: "m" }),
    isAside
      ? button("Put back", () => correct("restore", { rows }))
      : button("Set aside", () => correct("aside", { rows }), { name: "x" }),
  ];
}

// Items as pictures that open. `caption` gives a line under each, and `isTicked` a box on each.
function tiles(items, { caption, isTicked } = {}) {
  const pending = looksOf(items.map((item) => item.row), "tile");
  const cells = items.map((item, place) => {
    const opener = button("", () => showItem(item), { title: item.name, ariaLabel: item.name, id: `item-${item.row}` });
    pending[place].then(({ picture, text }) => {
      opener.classList.toggle("words", !picture);
      opener.append(picture ? make("img", { src: picture, alt: "" }) : make("bdi", text || item.name));
    }, fail);
    // In a list of clusters, Tab goes from cluster to cluster, and the arrows reach the pictures.
    if (!caption) opener.tabIndex = -1;
    return make(
      "div.tile",
      isTicked && make("label", tick("rows", item.row, item.name)),
      opener,
      caption && make("p", { dir: "auto" }, item.name.split("/").at(-1)),
      caption && make("p.faint", caption(item)),
    );
  });
  return make("div.tiles", cells);
}

// A card for each of `lines`, with a few of its items. `about` gives its box, heading and facts.
function cards(lines, about) {
  looksOf(lines.flatMap((line) => line.items.map((item) => item.row)), "tile");
  return make("div.lines", lines.map((line) => {
    const { box, heading, facts } = about(line);
    return make("div.card.line", box, make("div.about", heading, make("p.faint", facts)), tiles(line.items));
  }));
}

function clusterFacts(cluster) {
  const named = cluster.name ? `cluster ${cluster.number}, ` : "";
  return `${named}${count(cluster.size, "item")}, ${percent(cluster.sure)} sure`;
}

function pager({ page, pages }, turn = (to) => go({ page: to })) {
  const field = make("input", { type: "number", min: 1, max: pages, value: page + 1, ariaLabel: "Page" });
  return pages > 1 && make(
    "div.bar.pager",
    button("Previous", () => turn(page - 1), { disabled: !page, name: "p" }),
    form(() => turn(field.value - 1), field),
    make("span", `of ${number(pages)}`),
    button("Next", () => turn(page + 1), { disabled: page + 1 === pages, name: "n" }),
  );
}

function chooser(label, key, options) {
  const choices = Object.entries(options).map(([value, text]) => new Option(text, value, false, value === route().query[key]));
  return make("select", { id: key, ariaLabel: label, onchange: (event) => go({ [key]: event.target.value, page: 0 }) }, choices);
}

function openDialog(heading, ...content) {
  const top = make("div.bar", make("h2", { dir: "auto" }, heading), button("Close", () => dialog.close()));
  dialog.replaceChildren(make("div", top, ...content));
  if (dialog.open) dialog.querySelector("button").focus();
  else dialog.showModal();
}

function showItem(item) {
  const [full, near] = [make("div.full", { dir: "auto" }), make("div")];
  const where = item.cluster < 0 ? (item.aside ? "Set aside" : "In no cluster") : ["In ", link(item.place, "cluster", { number: item.cluster })];
  const how = item.cluster < 0 ? "" : item.moved ? ", where you put it" : `, ${percent(item.sure)} sure`;
  const facts = make("p", where, how, item.label && `. Your label: ${item.label}`);
  openDialog(item.name, full, make("div.bar", facts, itemActions([item.row], item.aside)), make("b", "Most like it"), near);
  looksOf([item.row], "full")[0].then(({ picture, text }) => {
    full.append(...[picture && make("img", { src: picture, alt: item.name }), text].filter(Boolean));
  }, fail);
  read("neighbours", { row: item.row }).then(
    ({ items }) => near.append(tiles(items, { caption: (other) => `${other.similarity.toFixed(2)}, ${other.place}` })),
    (error) => near.append(error.message),
  );
}

// Ask for a cluster, with those most like the items `like` first, and give its number to `use`.
function chooseCluster(heading, like, use, extra, but) {
  const field = make("input", { type: "search", placeholder: "Name or number", ariaLabel: "Name or number" });
  const list = make("div");
  async function load(page) {
    const text = field.value;
    const found = await read("clusters", { like: like.slice(0, 50), text, page });
    if (text !== field.value) return;
    const about = (cluster) => ({ heading: button(titleOf(cluster), () => use(cluster.number)), facts: clusterFacts(cluster) });
    list.replaceChildren(cards(found.lines.filter((line) => line.number !== but), about), pager(found, load) || "");
  }
  field.oninput = () => load(0);
  const first = () => load(0).then(() => list.querySelector(".about button")?.click());
  openDialog(heading, make("div.bar", form(first, field), extra), list);
  field.focus();
  load(0);
}
