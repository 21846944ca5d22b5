const { names, cells, pictures, texts, pairs, key, collection } = JSON.parse(element("questions").textContent);
const STORE = `dlms-answers-2-${collection}`;
const FILE = `answers-${key}.csv`;
// Each pair as its first two cells in the file.
const own = pairs.map((pair) => pair.map((item) => cells[item]).join(","));

// All pages about one collection share these, so a page that is written again loses none. For each
// pair: its `word` (blank once undone), its `time`, the `page` that asked, and if it is `saved`.
let answers = {};

function withStore(use) {
  try {
    use(localStorage);
  } catch {
    element("warning").hidden = false;
  }
}

function restore() {
  withStore((store) => (answers = JSON.parse(store.getItem(STORE) ?? history.state?.[STORE] ?? "{}")));
  show();
}

function keep() {
  const text = JSON.stringify(answers);
  withStore((store) => store.setItem(STORE, text));
  // A local file's storage can come back empty after a quick reload; the history entry does not.
  history.replaceState({ [STORE]: text }, "");
  show();
}

// What was said of a pair. One that was skipped on another page is asked again.
function said(pair) {
  const { word = "", page } = answers[pair] ?? {};
  return word === "skipped" && page !== key ? "" : word;
}

function position() {
  const first = own.findIndex((pair) => !said(pair));
  return first < 0 ? own.length : first;
}

// A pair whose answer no file has, or that was taken back after it was saved.
const isUnsaved = (pair) => !answers[pair].saved && (answers[pair].word !== "skipped" || answers[pair].wasSaved);

function record(pair, word) {
  const { time = 0, saved, wasSaved } = answers[pair] ?? {};
  answers[pair] = { word, time: Math.max(Date.now(), time + 1), page: key, wasSaved: saved || wasSaved };
  if (!word && !answers[pair].wasSaved) delete answers[pair];
  keep();
}

// The pairs for the file: this page's, and those of earlier pages that were never saved.
function listed() {
  const ours = new Set(own);
  return Object.keys(answers).filter(
    (pair) => isUnsaved(pair) || (answers[pair].saved && (ours.has(pair) || answers[pair].saved === key)),
  );
}

function show() {
  const at = position();
  showPair((pairs[at] ?? []).map((item) => ({ name: names[item], picture: pictures[item], text: texts[item] })));
  element("undo").disabled = !at;
  const all = listed();
  element("save").disabled = !all.length;
  Object.assign(element("progress"), { max: pairs.length || 1, value: at });
  element("position").textContent = pairs[at] ? `pair ${at + 1} of ${pairs.length}` : "done";
  element("last").textContent = at ? `Pair ${at}: ${said(own[at - 1])}` : "";
  const counts = ["same", "different", "skipped"].map((word) => `${own.filter((p) => said(p) === word).length} ${word}`);
  const earlier = new Set(all).difference(new Set(own)).size;
  element("tally").textContent =
    counts.join(", ") +
    (earlier ? `, and ${earlier} from an earlier page.` : ".") +
    (all.length && !all.some(isUnsaved) ? " All are saved." : "");
}

// Each answer has its time, so that the last one counts where two saved files disagree.
function save() {
  const lines = listed().map((pair) => {
    const { word, time } = Object.assign(answers[pair], { saved: key });
    return [pair, word || "skipped", new Date(time).toISOString()].join(",");
  });
  // The byte-order mark tells spreadsheets that the file is UTF-8.
  const file = new Blob(["\ufeff", ["a,b,relation,answered", ...lines, ""].join("\r\n")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: FILE }).click();
  keep();
}

onAnswer((button) => {
  if (button === "undo") record(own[position() - 1], "");
  else record(own[position()], button === "skip" ? "skipped" : button);
});
element("save").onclick = save;
// The same page in a second tab must not overwrite answers given in the first.
addEventListener("storage", (event) => event.key === STORE && restore());
addEventListener("beforeunload", (event) => {
  if (!element("warning").hidden && Object.keys(answers).some(isUnsaved)) event.preventDefault();
});
restore();
