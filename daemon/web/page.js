// Every text from the server goes in as textContent. The key stays in this tab's memory.
const FIRST_SHOWN = ["none", "pr", "hpd", "ehpd"];
const $ = (id) => document.getElementById(id);

let key = "";
let server = null;
let picture = null; // the user's own file
let running = new AbortController();
let attacked = null; // { blob, original: the class before the attack }

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

const shortLabel = (item) => item.label.split(",")[0];
const chosenModel = () => server.models.find((model) => model.name === $("model").value);
const modelPath = (action) => `v1/models/${$("model").value}/${action}`;

async function call(path, body, signal) {
  const headers = key ? { "X-API-Key": key } : {};
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal });
  if (response.ok) return response;
  if (response.status === 401) {
    $("key-form").hidden = false;
    $("key").focus();
    if (!key) throw new Error("This server needs an API key.");
  }
  const answer = await response.json().catch(() => ({}));
  throw new Error(answer.error ?? `The server answered ${response.status}.`);
}

// Newer work ends older work, so a slow answer never lands beside another picture's.
async function run(status, work) {
  running.abort();
  const { signal } = (running = new AbortController());
  $("status").textContent = status;
  $("error").textContent = "";
  try {
    const summary = await work(signal);
    if (!signal.aborted) $("status").textContent = summary ?? "";
  } catch (error) {
    if (signal.aborted) return;
    $("status").textContent = "";
    $("error").textContent = error.message;
  }
}

async function drawDifference(canvas, before, after, largest) {
  await Promise.all([before.decode(), after.decode()]);
  Object.assign(canvas, { width: before.naturalWidth, height: before.naturalHeight });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  const [old, shown] = [before, after].map((image) => {
    context.drawImage(image, 0, 0);
    return context.getImageData(0, 0, canvas.width, canvas.height);
  });
  const gain = Math.max(2, Math.floor(128 / Math.max(largest, 1)));
  for (let i = 0; i < shown.data.length; i++) {
    if (i % 4 < 3) shown.data[i] = 128 + gain * (shown.data[i] - old.data[i]);
  }
  context.putImageData(shown, 0, 0);
  canvas.nextElementSibling.textContent = largest ? `Difference ×${gain}` : "No difference";
}

async function showPictures(card, answer) {
  const pictures = card.querySelector(".pictures");
  if (!answer.images) {
    pictures.replaceWith(element("p", "This server does not show purified images.", "note"));
    return;
  }
  const [input, purified] = pictures.querySelectorAll("img");
  input.src = answer.images.input;
  purified.src = answer.images.purified;
  pictures.classList.toggle("coarse", chosenModel().input.width < 100);
  await drawDifference(pictures.querySelector("canvas"), input, purified, answer.defense.change.linf);
}

function showFacts(list, { defense, diagnostics, timing_ms: timing }) {
  const add = (name, ...content) => {
    list.append(element("dt", name), element("dd", ""));
    list.lastChild.append(...content);
  };
  if (defense.votes.length > 1 || defense.votes[0].count > 1) {
    add("Votes", ...defense.votes.map((vote) => {
      const line = element("div", `${vote.count} for ${shortLabel(vote)}`);
      line.prepend(element("span", "●".repeat(vote.count), "votes"));
      line.firstChild.setAttribute("aria-hidden", "true");
      return line;
    }));
  }
  if ("p_value" in diagnostics) {
    const word = diagnostics.suspicious ? "Looks attacked" : "Looks ordinary";
    const text = `${word} (p = ${diagnostics.p_value.toFixed(3)})`;
    add("Suspicion", element("span", text, diagnostics.suspicious ? "bad" : ""));
  }
  add("Change", `up to ${defense.change.linf} levels, ${defense.change.rms.toFixed(1)} rms`);
  const stages = ["decode", "purify", "classify"].map((stage) => `${stage} ${timing[stage].toFixed(1)}`);
  add("Time", `${timing.total.toFixed(1)} ms: ${stages.join(", ")}`);
}

async function makeCard(name, answer) {
  const card = document.importNode($("card").content.firstElementChild, true);
  const title = card.querySelector("h2");
  title.textContent = name === "none" ? "No defense" : name;
  if (name === chosenModel().defense) title.append(element("small", " (the default)"));
  const verdict = card.querySelector(".verdict");
  verdict.textContent = shortLabel(answer.prediction);
  if (attacked) {
    const held = answer.prediction.index === attacked.original.index;
    verdict.prepend(!held ? "✗ Fooled: " : name === "none" ? "✓ Not fooled: " : "✓ Restored: ");
    verdict.classList.add(held ? "good" : "bad");
  }
  for (const item of answer.top ?? []) {
    const row = element("li", "");
    row.style.setProperty("--share", `${100 * item.probability}%`);
    row.append(element("span", shortLabel(item)), element("span", `${(100 * item.probability).toFixed(1)}%`));
    card.querySelector(".top").append(row);
  }
  if (answer.defense) showFacts(card.querySelector("dl"), answer);
  await showPictures(card, answer);
  return card;
}

async function classify(body, defense, signal, images = false) {
  const query = new URLSearchParams({ defense, images: Number(images) });
  return (await call(`${modelPath("classify")}?${query}`, body, signal)).json();
}

async function compare(signal) {
  $("results").replaceChildren();
  $("restore").hidden = $("caveat").hidden = !attacked;
  $("attack").disabled = !picture;
  if (!picture) return "";
  const names = [...$("defenses").querySelectorAll(":checked")].map((box) => box.value);
  for (const name of names) {
    const answer = await classify(attacked?.blob ?? picture, name, signal, server.purify_routes);
    const card = await makeCard(name, answer);
    signal.throwIfAborted();
    $("results").append(card);
  }
  if (!names.length) return "Choose a defense.";
  return attacked ? `Attacked. Before that, it was: ${shortLabel(attacked.original)}` : picture.name;
}

async function attack(signal) {
  const model = chosenModel();
  const bare = model.defenses.some(({ name }) => name === "none") ? "none" : model.defense;
  const original = (await classify(picture, bare, signal)).prediction;
  const response = await call(`${modelPath("attack")}?epsilon=${$("epsilon").value}`, picture, signal);
  attacked = { blob: await response.blob(), original };
  return compare(signal);
}

function showOriginal(file = picture) {
  picture = file;
  attacked = null;
  if (server) run("Classifying…", compare);
}

function showModel() {
  const model = chosenModel();
  const names = model.defenses.map(({ name }) => name);
  const usual = FIRST_SHOWN.filter((name) => names.includes(name));
  $("defenses").replaceChildren(...[...new Set([...usual, ...names])].map((value) => {
    const checked = usual.includes(value) || value === model.defense;
    const label = element("label", value);
    label.prepend(Object.assign(document.createElement("input"), { type: "checkbox", value, checked }));
    return label;
  }));
  $("attacker").hidden = !server.attack_routes || model.runtime !== "purifyd";
  attacked = null;
}

async function connect(signal) {
  server = await (await call("v1/models", null, signal)).json();
  $("model").replaceChildren(...server.models.map(({ name }) => new Option(name)));
  $("key-form").hidden = true;
  $("controls").hidden = false;
  if (key) $("file").focus();
  showModel();
  return compare(signal);
}

$("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  key = $("key").value.trim();
  run("Connecting…", connect);
});
$("file").addEventListener("change", () => showOriginal($("file").files[0]));
$("model").addEventListener("change", () => {
  showModel();
  showOriginal();
});
$("defenses").addEventListener("change", () => run("Classifying…", compare));
$("attack").addEventListener("click", () => run("Attacking…", attack));
$("restore").addEventListener("click", () => {
  $("attack").focus();
  showOriginal();
});
document.addEventListener("paste", ({ clipboardData }) => {
  if (clipboardData.files.length) showOriginal(clipboardData.files[0]);
});
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop" && event.dataTransfer.files.length) showOriginal(event.dataTransfer.files[0]);
  });
}
run("Connecting…", connect);
