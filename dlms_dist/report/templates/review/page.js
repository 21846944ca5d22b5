// The frame: the address says which view to draw, and the server when to draw it again.
const POLL_MS = 1000;
// The latest drawing to have begun, and the revision, layout and address of the one on the screen.
let drawing = 0;
let drawn = {};

function route() {
  const [view, query] = location.hash.slice(1).split("?");
  return { view: view || "clusters", query: Object.fromEntries(new URLSearchParams(query)) };
}

function go(changed) {
  const { view, query } = route();
  location.hash = address(view, { ...query, ...changed });
}

function fail(error) {
  tell(error.message, { isError: true });
  if (error.isStale) poll();
}

function takeState(reply) {
  const before = state;
  state = { ...state, ...reply };
  if (before.layout !== state.layout) {
    clearSelection();
    dialog.close();
  }
  document.title = `${state.title}: review`;
  element("title").textContent = state.title;
  element("update").textContent = state.unlearned ? `Update (${number(state.unlearned)})` : "Update";
  element("update").classList.toggle("main", state.unlearned > 0);
  element("update").disabled = state.task.running;
  showTask(state.task, before.task);
}

function showTask({ running, number, kind, stage, done, total, seconds, outcome, error }, before) {
  const [words, bar] = element("task").children;
  element("task").hidden = !running;
  words.textContent = `The ${kind} is running${stage ? `: ${stage}` : ""}, ${seconds} s. You can go on meanwhile.`;
  Object.assign(bar, { max: total || 1, value: done ?? 0 });
  if (running || !before || (!before.running && before.number === number) || !number) return;
  if (route().view === "answer") drawn.revision = null;
  const more = kind === "update" && !error && link("See what changed", "changes");
  tell(error ?? outcome, { isError: Boolean(error), more });
}

function showTabs() {
  const tabs = {
    clusters: "Clusters",
    answer: "Answer",
    unplaced: `Unplaced (${number(state.unplaced)})`,
    aside: `Aside (${number(state.aside)})`,
    copies: "Copies",
    changes: "Changes",
    history: "History",
    export: "Export",
  };
  const nav = document.querySelector("nav");
  Object.entries(tabs).forEach(([view, text], place) => {
    const tab = nav.children[place] ?? nav.appendChild(link("", view));
    tab.textContent = text;
    tab.ariaCurrent = view.startsWith(route().view) ? "page" : null;
  });
}

async function draw() {
  const [own, { view, query }] = [++drawing, route()];
  const shown = { revision: state.revision, layout: state.layout, hash: location.hash, view };
  drawn.revision = state.revision;
  let content = [];
  let showQuestion;
  try {
    if (view === "answer") showQuestion = await loadQuestion();
    else content = await (Object.hasOwn(VIEWS, view) ? VIEWS[view] : VIEWS.clusters)(query);
  } catch (error) {
    if (error.isStale) return poll();
    content = [make("p", error.message), link("All clusters", "clusters")];
  }
  if (own !== drawing) return;
  const focused = document.activeElement;
  element("view").replaceChildren(...content.flat(3).filter(Boolean));
  element("view").hidden = Boolean(showQuestion);
  element("answering").hidden = !showQuestion;
  showQuestion?.();
  showTabs();
  if (shown.hash !== drawn.hash) scrollTo(0, 0);
  if (!focused.isConnected) (element(focused.id) ?? element("view")).focus({ preventScroll: true });
  drawn = shown;
}

// Make a correction, or undo one, and then show the address `next` or the same view.
async function correct(name, body, next) {
  dialog.close();
  const reply = await write(name, body, drawn.layout);
  if (!reply) return;
  clearSelection();
  const isReversal = name === "undo" || name === "redo";
  tell(reply.words, { more: !isReversal && button("Undo", () => correct("undo", { id: reply.last.id })) });
  if (next) location.hash = next;
  else await draw();
}

async function poll() {
  const { revision = "" } = state;
  const reply = await request(`state?revision=${revision}`);
  if (isWriting || (state.revision ?? "") !== revision) return; // a write has brought a later state
  takeState(reply);
  // A name that is being typed is not thrown away.
  if (state.revision !== drawn.revision && !document.activeElement.matches("main input:not([type=checkbox])")) await draw();
}

// The arrows go to the nearest picture in their direction.
function stepFocus({ key, target }) {
  const [across, down] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[key];
  const all = [...(dialog.open ? dialog : element("view")).querySelectorAll(".tile button")];
  const from = target.closest(".tile, .line")?.querySelector(".tile button, :scope > button");
  if (!from || across) return all[from ? all.indexOf(from) + across : 0]?.focus();
  const at = from.getBoundingClientRect();
  const gap = (box) => (Math.sign(Math.round(box.top - at.top)) === down ? Math.hypot(box.top - at.top, 3 * (box.left - at.left)) : Infinity);
  const gaps = all.map((one) => gap(one.getBoundingClientRect()));
  if (Math.min(...gaps) < Infinity) all[gaps.indexOf(Math.min(...gaps))].focus();
}

addEventListener("keydown", (event) => {
  const letter = shortcut(event);
  const isAnswering = drawn.view === "answer";
  const box = event.target.closest?.(".tile")?.querySelector("input");
  const within = dialog.open ? dialog : document;
  if (event.key.startsWith("Arrow") && !isAnswering && !event.altKey && !event.target.matches("input:not([type=checkbox]), select")) stepFocus(event);
  else if (letter === " " && box && box !== event.target) select([box], !box.checked);
  else if (/^[mxanp]$/.test(letter)) [...within.querySelectorAll(`button[name=${letter}]`)].find((one) => one.offsetParent)?.click();
  else if (dialog.open) return;
  else if (letter === "/") element("search").text.focus();
  else if (letter === "r") element("update").click();
  else if (letter === "escape") clearSelection();
  else if (letter === "u" && !isAnswering && state.last) correct("undo", { id: state.last.id });
  else if (/^[1-8]$/.test(letter)) document.querySelector("nav").children[letter - 1].click();
  else return;
  event.preventDefault();
});
// Firefox clicks a button when Space is let go, even if its press was taken for something else.
addEventListener("keyup", (event) => event.key === " " && event.target.matches(".tile:has(input) button") && event.preventDefault());
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  fail(event.reason);
});
addEventListener("hashchange", (event) => {
  const place = (url) => new URL(url).hash.replace(/&?(page|order)=\w*/g, "");
  if (place(event.oldURL) !== place(event.newURL)) clearSelection();
  dialog.close();
  draw();
});
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
element("update").onclick = () => write("update", {});
element("search").onsubmit = (event) => {
  event.preventDefault();
  location.hash = address("search", { text: event.target.text.value });
  element("view").focus();
};

(async function keepUp() {
  for (let isLost = false; ; await new Promise((wake) => setTimeout(wake, state.task?.running ? POLL_MS / 4 : POLL_MS))) {
    try {
      await poll();
      if (isLost) element("message").hidden = true;
      isLost = false;
    } catch (error) {
      if (!isLost) tell(error.message, { isError: true });
      isLost = true;
    }
  }
})();
