// Talking to the server. `state` is its latest overview.
const TOKEN = new URLSearchParams(location.search).get("token");
const GONE = "The server has stopped, and all that you did is saved. Run dlms review again, and open its new link.";
let state = {};

async function request(path, body) {
  const options = { headers: { Authorization: `Bearer ${TOKEN}` } };
  if (body) Object.assign(options, { method: "POST", body: JSON.stringify(body) });
  const response = await fetch(`api/${path}`, options).catch(() => null);
  if (!response || response.status === 403) throw new Error(GONE);
  const reply = await response.json().catch(() => ({ error: "The server failed; its terminal says why." }));
  if (reply.error) throw Object.assign(new Error(reply.error), { isStale: response.status === 409 });
  return reply;
}

const read = (name, query = {}) => request(`${name}?${new URLSearchParams({ ...query, fit: state.fit })}`);

// One write at a time: a second click while the first is on its way does nothing.
let isWriting = false;

// The server replies once the action is on the disk. `layout` is that of what the user was shown.
async function write(name, body, layout) {
  if (isWriting) return null;
  isWriting = true;
  try {
    const reply = await request(name, { ...body, layout });
    takeState(reply);
    return reply;
  } finally {
    isWriting = false;
  }
}

// Pictures and texts by row. The oldest are dropped, so that a long review stays light.
const looks = new Map();
const MOST_LOOKS = 3000;
const LOOKS_A_REQUEST = 40;
let lack = "";

function looksOf(rows, use) {
  const key = (row) => `${state.fit} ${use} ${row}`;
  const wanted = [...new Set(rows)].filter((row) => !looks.has(key(row)));
  for (let first = 0; first < wanted.length; first += LOOKS_A_REQUEST) {
    const batch = wanted.slice(first, first + LOOKS_A_REQUEST);
    const reply = read("looks", { rows: batch, use });
    reply.then(
      (found) => (lack = found.lack),
      () => batch.forEach((row) => looks.delete(key(row))),
    );
    for (const row of batch) {
      looks.set(key(row), reply.then(({ pictures, texts }) => ({ picture: pictures[row], text: texts[row] })));
    }
  }
  const found = rows.map((row) => looks.get(key(row)));
  if (use !== "tile") rows.forEach((row) => looks.delete(key(row)));
  for (const old of [...looks.keys()].slice(0, -MOST_LOOKS)) looks.delete(old);
  return found;
}
