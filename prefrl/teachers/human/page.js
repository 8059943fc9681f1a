// Fetches queries, shows them in the form of answering.js, and sends the answers.
const token = new URLSearchParams(location.search).get("token");
const KEYS = { c: "skip", u: "undo", r: "replay", s: "speed" };
const SCROLLING = { arrowdown: 48, arrowup: -48 }; // Beside videos, these keys answer.
const STATES = {
  training: "The agent is training.",
  paused: "Training waits for answers.",
  stopped: "The run is stopped. Answers are kept for when it resumes.",
  finished: "The run has finished.",
};
const SPEEDS = [1, 2, 0.25, 0.5];
const LOOK_MS = 500; // An answer that comes sooner than this was meant for the pair before.
const AWAY_MS = 10 * 60 * 1000; // After so long without a sign of life, the page's pairs are left to others.

const REPLY_MS = 8_000; // A run that takes longer than this does not respond.
const CLIP_MS = 30_000;

// A person is an id that this browser keeps. The name is only what they are called.
if (!localStorage.getItem("prefrl-author")) {
  const digits = [...crypto.getRandomValues(new Uint8Array(8))].map((x) => x.toString(16).padStart(2, "0")).join("");
  localStorage.setItem("prefrl-author", `person-${digits}`);
  localStorage.setItem("prefrl-name", `guest-${digits.slice(0, 4)}`);
}
const author = localStorage.getItem("prefrl-author");
let caption = localStorage.getItem("prefrl-name") ?? author;
let pairs = []; // The one on show, then the one loaded ahead.
let form, shown, status, last, restart, looking, active = Date.now(), speed = 0;
let seen = []; // The checksums of the videos that were shown last.
let offline = null; // The error of the latest poll, if the run did not take it.
let busy = false, fetching = false, introduced = false, unplayable = 0;
const addressed = new Map(); // Where the clips of each query are, by its id.
const given = []; // The ids that this page has sent an answer for, so that an undo takes back what it seems to.

// Only a refusal by the run itself has a `status`. A proxy's error page is no JSON, and so counts as no reply.
async function request(address, options) {
  const response = await fetch(address, options);
  if (!response.ok) throw Object.assign(new Error((await response.json()).error), { status: response.status });
  return response;
}

async function call(route, fields) {
  const options = { method: "POST", body: JSON.stringify({ author, ...fields }), headers: { authorization: `Bearer ${token}` } };
  const result = await (await request(`/api/${route}`, { ...options, signal: AbortSignal.timeout(REPLY_MS) })).json();
  ({ status, last } = result);
  form ??= formOf(status.feedback);
  return result;
}

async function loadClip(address) {
  const response = await request(address, { signal: AbortSignal.timeout(CLIP_MS) });
  if (response.headers.get("content-type").includes("json")) return (await response.json()).messages;
  const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true, preload: "auto" });
  const blob = await response.blob();
  video.src = URL.createObjectURL(blob);
  if (status.feedback.keep) video.checksum = new Uint8Array(await blob.arrayBuffer()).reduce((sum, x) => (31 * sum + x) | 0, 0);
  video.onended = loop;
  await new Promise((resolve, reject) => {
    video.onloadedmetadata = resolve;
    video.onerror = () => reject(Object.assign(new Error("The clip cannot be played."), { status: 415 }));
  });
  video.classList.toggle("small", video.videoWidth < 200);
  return video;
}

function conversation(messages) {
  const box = Object.assign(document.createElement("div"), { className: "conversation", tabIndex: 0 });
  for (const { role, content } of messages) {
    const line = Object.assign(document.createElement("p"), { textContent: content.trim() && content });
    line.dataset.role = role;
    line.classList.toggle("own", role === "assistant" || role === "completion");
    box.append(line);
  }
  return box;
}

// The messages that all conversations begin with are shown once, above them.
async function load({ id, clips: addresses }) {
  addressed.set(id, { id, clips: addresses });
  const clips = await Promise.all(addresses.map(loadClip));
  if (!Array.isArray(clips[0])) return { id, clips };
  let shared = 0;
  const same = (index) => new Set(clips.map((messages) => JSON.stringify(messages[index]))).size === 1;
  const judged = (index) => clips.length === 1 && clips[0][index].role === "assistant";
  while (clips.every((messages) => shared < messages.length - 1) && same(shared) && !judged(shared)) shared++;
  const prompt = shared ? conversation(clips[0].slice(0, shared)) : null;
  return { id, prompt, clips: clips.map((messages) => conversation(messages.slice(shared))) };
}

const videos = () => (shown?.clips ?? []).filter((clip) => clip instanceof HTMLVideoElement);
const done = () => status && status.labels >= status.budget;
const present = () => !document.hidden && Date.now() - active < AWAY_MS;
const worded = (text) => text.replaceAll("pair", form?.noun ?? "pair");
const wording = (choice) => (choice === "skip" ? "can’t tell" : form.wording(choice));
const say = (text) => ($("message").textContent = text);

function replay() {
  clearTimeout(restart);
  for (const video of videos()) {
    video.currentTime = 0;
    video.playbackRate = SPEEDS[speed];
    video.play().catch(() => {}); // A new pair may interrupt it.
  }
}

// Looping videos would drift apart, so they start again together, after a breath.
function loop() {
  clearTimeout(restart);
  if (videos().every((video) => video.ended)) restart = setTimeout(replay, 350);
}

function allowAnswers(allowed) {
  for (const button of document.querySelectorAll(".answer")) button.setAttribute("aria-disabled", !allowed);
  $("pair").dataset.ready = allowed;
}

// Answers are taken once all clips have had a picture on the screen for a moment.
function awaitLook() {
  clearTimeout(looking);
  allowAnswers(false);
  const visible = !document.hidden && videos().every((video) => video.readyState >= video.HAVE_CURRENT_DATA);
  if (shown) looking = visible ? setTimeout(allowAnswers, LOOK_MS, true) : setTimeout(awaitLook, 30);
}

function render() {
  const first = offline ? undefined : pairs[0]; // An answer could not be saved now.
  if (shown !== first) {
    if (shown) seen = videos().map(({ checksum }) => checksum);
    shown = first;
    form.show(shown?.clips ?? []);
    for (const video of videos()) video.classList.toggle("seen", status.feedback.keep && seen.includes(video.checksum));
    $("prompt").replaceChildren(shown?.prompt ?? "");
    $("prompt").hidden = !shown?.prompt;
    $("pair").hidden = $("neither").hidden = !shown;
    $("choices").hidden = !shown || !$("choices").children.length;
    $("pair").dataset.id = shown?.id ?? "";
    if (shown?.prompt) shown.prompt.scrollTop = shown.prompt.scrollHeight; // The replies answer its end.
    scrollTo(0, 0);
    replay();
    awaitLook();
  }
  $("notice").hidden = !!shown;
  $("notice").textContent = worded(notice());
  if (!status) return;
  $("instructions").textContent = status.instructions;
  $("count").textContent = `${status.labels} of ${status.budget} labels`;
  $("state").textContent = offline && (offline.status || !status.closing) ? "Not connected." : STATES[status.state];
  $("progress").value = status.labels / (status.budget || 1);
  const people = Object.entries(status.authors).map(([name, count]) => `${name} ${count}`);
  const share = (value, count) => worded(`${Math.round(100 * value)}% of ${count} pairs`);
  if (status.answered_twice) people.push(`agreement with others on ${share(status.agreement, status.answered_twice)}`);
  if (status.repeated) people.push(`with oneself on ${share(status.self_agreement, status.repeated)}`);
  $("people").textContent = people.length > 1 ? people.join(" · ") : "";
}

function notice() {
  const report = "“prefrl report” shows what was learned.";
  if (offline?.status) return `The run at this address refuses this page. ${offline.message}`;
  if (status?.state === "finished") return `The run has finished. Thank you. ${report}`;
  if (offline?.name === "TimeoutError" || offline?.name === "AbortError") {
    return "The run does not respond. It may hang or be suspended, or the network may be down. This page keeps trying.";
  }
  if (status?.closing) return "The run was stopped. This page reconnects when it resumes.";
  if (offline && done()) return `Every label was given. The run can no longer be reached, so it has probably finished. ${report}`;
  if (offline) return "The run cannot be reached. It may have finished or been stopped. This page reconnects if it comes back.";
  if (!status) return "Loading…";
  if (unplayable > 1) return "This browser cannot play the clips, which are H.264 video. Try another browser.";
  if (done()) return `That was the last pair. Thank you. Once training ends, ${report}`;
  if (!present()) return "This page has been idle, so its pairs are left to others. Press a key to go on.";
  if (status.on_screens) {
    const which = status.on_screens > 1 ? `The ${status.on_screens} open pairs are on other screens` : "The open pair is on another screen";
    return `${which}. A pair comes here if its page is closed, hidden, or idle for ten minutes.`;
  }
  if (status.state === "stopped") return "No pair is left. Resume the run for more.";
  if (status.state === "paused") return "The next pair is being drawn, and will appear here.";
  return "No pair is waiting, since the agent must play on first. The next one will appear here.";
}

// Renews this page's leases, and takes a pair if it has room for one. Returns whether it did.
async function poll() {
  if (!introduced) introduced = !!(await call("rename", { name: caption }));
  const here = present(), sent = here ? [...pairs] : [], answers = given.length;
  const holding = sent.map(({ id }) => id);
  const { pair, held } = await call(here && pairs.length < 2 ? "next" : "hold", { holding, showing: holding.slice(0, 1) });
  offline = null;
  // A pair that nobody has seen here may have gone to a person who had none, or have been answered in another tab.
  (status.closing ? pairs : sent.filter((own) => own !== pairs[0] && !held.includes(own.id))).forEach(drop);
  if (!pair || status.closing) return false;
  const loaded = await load(pair);
  unplayable = 0;
  if (!pairs.some(({ id }) => id === pair.id) && !given.slice(answers).includes(pair.id)) pairs.push(loaded);
  return true;
}

async function fill() {
  if (fetching) return;
  fetching = true;
  try {
    while ((await poll()) && pairs.length < 2) render();
  } catch (error) {
    // The run hands out only whole clips. One that was damaged since is passed over at the next poll.
    if (error.status === 415) unplayable++;
    else if (error.status !== 404) [offline, introduced] = [error, false];
  }
  fetching = false;
  render();
}

function drop(pair) {
  pairs = pairs.filter((other) => other !== pair);
  for (const clip of pair.clips) if (clip.src) URL.revokeObjectURL(clip.src);
}

async function answer(choice) {
  const pair = shown;
  if (given.at(-1) !== pair.id) given.push(pair.id); // The run may store it even if its reply is lost.
  try {
    await call("answer", { id: pair.id, choice });
    say(`Saved: ${wording(choice)}.`);
  } catch (error) {
    if (error.status !== 404 && error.status !== 409) throw error;
    if (error.status === 404) given.pop();
    say(worded(error.status === 404 ? "Not saved: that pair was withdrawn." : "You had answered that pair otherwise. Undo brings it back."));
  }
  drop(pair);
}

async function undo() {
  if (!given.length && last) given.push(last);
  const id = given.at(-1);
  if (!id) return say("There is no answer of yours to undo.");
  const { choice, pair: reopened } = await call("undo", { id }).catch((error) => {
    if (error.status !== 404 && error.status !== 409) throw error;
    return {};
  });
  given.pop();
  const pair = await load(reopened ?? addressed.get(id) ?? { id }).catch(() => null);
  if (pair) pairs = [pair, ...pairs.filter((other) => other.id !== id)];
  render();
  const outcome = choice ? `Took back “${wording(choice)}”.` : "No answer of yours was stored for it, so none was taken back.";
  say(pair ? `${outcome} ${worded("Here is that pair again.")}` : outcome);
  await new Promise((resolve) => setTimeout(resolve, LOOK_MS)); // A double tap takes back one answer.
}

async function act(action) {
  if (action === "replay") return replay();
  if (action === "speed") {
    speed = (speed + 1) % SPEEDS.length;
    $("speed").textContent = `Speed ${SPEEDS[speed]}×`;
    return replay();
  }
  if (busy || (action !== "undo" && $("pair").dataset.ready !== "true")) return;
  if (action === "undo" && form?.back?.()) return;
  const choice = action === "undo" || action === "skip" ? action : form.choose(action);
  if (!choice) return;
  busy = true;
  try {
    await (action === "undo" ? undo() : answer(choice));
  } catch (error) {
    say(error.status ? error.message : "The run did not confirm that. Try again in a moment.");
  }
  busy = false;
  render();
  fill();
}

async function rename(name) {
  try {
    if (name.trim()) {
      caption = (await call("rename", { name })).name;
      localStorage.setItem("prefrl-name", caption);
      say(`Your answers are now under the name ${caption}.`);
    }
  } catch (error) {
    say(error.status ? error.message : "Not renamed: the run cannot be reached.");
  }
  if (document.activeElement !== $("author")) $("author").value = caption;
  render();
}

document.onclick = ({ target, detail }) => {
  const button = target.closest("button") ?? target.closest(".many section:has(video)")?.querySelector("button");
  // Only the first click of several counts, since another button may have moved under the pointer.
  if (button && (detail < 2 || button.classList.contains("film"))) act(button.dataset.action);
};
// A pointer leaves no button in focus, where Space or Enter would press it again.
document.onmousedown = (event) => {
  if (!event.target.closest("button")) return;
  event.preventDefault();
  document.activeElement.blur();
};
onresize = () => $("pair").classList.contains("many") && arrange();
$("author").onblur = ({ target }) => target.value !== caption && rename(target.value);
document.onkeydown = (event) => {
  if (event.target === $("author")) return void (event.key === "Enter" && !event.isComposing && event.target.blur());
  const key = event.key.toLowerCase();
  if (event.repeat && (key === "enter" || key === " ")) event.preventDefault(); // It would press a button again.
  const scrolls = !videos().length || event.target === $("instructions");
  if (scrolls && key in SCROLLING && !event.target.closest(".conversation, h1")) {
    for (const clip of shown?.clips ?? []) clip.scrollBy(0, SCROLLING[key]);
  }
  const digit = event.code.match(/^Digit(\d)$/)?.[1]; // Some keyboards have their digits under Shift.
  const action = { ...KEYS, ...form?.keys, ...(!scrolls && { arrowup: "skip", ...form?.filmKeys }) }[digit ?? key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!event.repeat) act(action);
};
for (const type of ["keydown", "pointerdown", "pointermove", "focus"]) addEventListener(type, () => (active = Date.now()));
// The name is shared by this browser's tabs.
addEventListener("storage", ({ key, newValue }) => key === "prefrl-name" && newValue && ($("author").value = caption = newValue));
$("author").value = caption;
fill();
setInterval(fill, 1000);
