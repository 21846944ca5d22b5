const KEYS = "Keys: 1 to 8 views, / find, arrows and Enter open, Space select, A select page, M move, X set aside, N and P pages, U undo, R update.";

// Each view takes the address's query, and gives its elements.
function verdict() {
  const { sentence, advice } = state.verdict;
  let step = [link("Answer some questions", "answer"), "."];
  if (state.unlearned) step = `Update, so that the clusters learn from your ${count(state.unlearned, "change")}.`;
  else if (advice === "nothing") step = ["name the clusters, and ", link("export them", "export"), "."];
  else if (advice === "features") step = "cluster again with another network (--features) or other embeddings. What you did here carries over.";
  const notes = [...state.notes, lack && `There are no pictures: ${lack}.`].filter(Boolean);
  return make(
    "div.card.verdict",
    { id: "verdict" },
    make("p", sentence),
    make("p", make("b", "Next: "), step),
    notes.length > 0 && make("details", make("summary.faint", count(notes.length, "note")), notes.map((note) => make("p", note))),
  );
}

function levels() {
  const cut = (wanted) => correct("cut", { count: Math.min(Math.max(wanted, 1), state.most) });
  const field = make("input", { type: "number", min: 1, max: state.most, value: state.clusters, ariaLabel: "Number of clusters", id: "count" });
  return state.most > 0 && [
    button("Coarser", () => cut(Math.floor(state.clusters / 1.4)), { id: "coarser", disabled: state.clusters < 2 }),
    form(() => cut(Number(field.value)), field),
    button("Finer", () => cut(Math.ceil(state.clusters * 1.4)), { id: "finer", disabled: state.clusters >= state.most }),
  ];
}

function clusterCards(lines) {
  return cards(lines, (cluster) => ({
    box: tick("numbers", cluster.number, titleOf(cluster)),
    heading: link(titleOf(cluster), "cluster", { number: cluster.number }),
    facts: clusterFacts(cluster),
  }));
}

// A page of items, under a heading and some `tools`.
function listing(heading, found, { tools, caption = (item) => item.place } = {}) {
  const all = () => select(document.getElementsByName("rows"), true);
  return [
    make("div.bar", make("h2", { dir: "auto" }, heading), tools, found.count > 0 && button("Select page", all, { name: "a" })),
    tiles(found.items, { caption, isTicked: true }),
    pager(found),
  ];
}

const VIEWS = {
  async clusters(query) {
    const found = await read("clusters", query);
    const order = chooser("Order", "order", { size: "Largest first", doubt: "Most doubtful first", number: "By number" });
    const heading = make("h2", `${count(state.clusters, "cluster")} of ${count(state.items, "item")}`);
    return [verdict(), make("div.bar", heading, order, levels()), clusterCards(found.lines), pager(found), make("p.faint", KEYS)];
  },

  async cluster(query) {
    const found = await read("members", query);
    const { number } = found;
    const field = make("input", { id: "name", value: found.name ?? "", placeholder: "A name", ariaLabel: "Name", maxLength: 200, dir: "auto" });
    const merge = (other) => correct("merge", { numbers: [number, other] }, address("clusters"));
    const like = found.items.map((item) => item.row);
    const tools = make(
      "div.bar",
      form(() => correct("name", { number, text: field.value }), field, make("button", "Name")),
      button("Merge with…", () => chooseCluster(`Merge ${titleOf(found)} with`, like, merge, null, number)),
      button("Split", () => correct("split", { number }), { id: "split", disabled: found.size < 2 }),
    );
    const [top, ...rest] = listing([titleOf(found), make("small.faint", ` ${clusterFacts(found)}`)], found, {
      tools: chooser("Order", "order", { typical: "Typical first", doubtful: "Doubtful first" }),
      caption: (item) => (item.moved ? "moved here" : item.label ? `labelled ${item.label}` : `${percent(item.sure)} sure`),
    });
    return [top, tools, rest];
  },

  async unplaced(query) {
    const found = await read("unplaced", query);
    return listing(`${count(found.count, "item")} in no cluster`, found, { caption: () => "" });
  },

  async aside(query) {
    const found = await read("aside", query);
    return listing(`${count(found.count, "item")} set aside`, found, { caption: () => "" });
  },

  async search(query) {
    const [found, named] = await Promise.all([read("search", query), read("clusters", { text: query.text })]);
    return [named.count > 0 && clusterCards(named.lines), listing(`${count(found.count, "item")} named like “${query.text}”`, found)];
  },

  async copies(query) {
    const found = await read("copies", query);
    if (query.group) return listing(`${number(found.count)} copies`, found);
    const about = (line) => ({
      heading: link(`${number(line.size)} copies`, "copies", { group: line.group }),
      facts: line.exact ? "exact" : "near",
    });
    return [make("h2", `${count(found.count, "group")} of copies`), cards(found.lines, about), pager(found)];
  },

  async changes(query) {
    const found = await read("changes", query);
    if (query.flow) return listing(`${count(found.count, "item")} moved`, found);
    const about = (line) => ({ heading: link(line.words, "changes", { flow: line.flow }), facts: count(line.size, "item") });
    return [make("h2", found.count ? "What the last update moved" : "No update has moved anything"), cards(found.lines, about), pager(found)];
  },

  async history(query) {
    const found = await read("history", query);
    const lines = found.lines.map(({ id, words, time, undone, stranded }) =>
      make(
        "div.card.bar",
        make(undone ? "span.undone" : "span", words, stranded && " (its items are gone)"),
        make("span.faint", new Date(time).toLocaleString()),
        button(undone ? "Redo" : "Undo", () => correct(undone ? "redo" : "undo", { id }), { id: `action-${id}` }),
      ),
    );
    return [make("h2", count(found.count, "action")), lines, pager(found)];
  },

  async export() {
    const field = make("input", { id: "out", value: "sorted", required: true, ariaLabel: "Folder or table" });
    const links = make("input", { type: "checkbox" });
    const start = () => write("export", { out: field.value, links: links.checked });
    return [
      make("h2", "Take the result away"),
      make("p", "This writes a new folder on the server's machine, with a folder of files for each cluster and the table. A name that ends in .csv or .parquet gives the table alone. Nothing is replaced."),
      make("div.bar", form(start, field, make("button.main", "Export"))),
      make("label.bar", links, make("span", { style: "flex: 1" }, "Links in place of copies")),
    ];
  },
};
