"use strict";
const $ = (id) => document.getElementById(id);
const token = new URLSearchParams(location.search).get("token");
const PLACES = ["left", "right"];
const KEYS = { arrowleft: "left", arrowright: "right", arrowdown: "tie", arrowup: "skip", u: "undo", r: "replay", s: "speed" };
const SAID = { left: "left is better", right: "right is better", tie: "equally good", skip: "can’t tell" };
const STATES = { training: "The agent is training.", paused: "Training waits for answers.", stopped: "The run is stopped. Answers are kept for when it resumes." };
const SPEEDS = [1, 2, 0.25, 0.5];

let author = localStorage.getItem("prefrl-author") || `guest-${Math.random().toString(36).slice(2, 6)}`;
let pairs = []; // The one on show, then the one loaded ahead.
let shown, status, restart, offline = false, busy = false, fetching = false, speed = 0;

async function call(route, fields) {
  const options = { method: "POST", body: JSON.stringify({ author, ...fields }), headers: { authorization: `Bearer ${token}` } };
  const response = await fetch(`/api/${route}`, options);
  const result = await response.json();
  if (!response.ok) throw Object.assign(new Error(result.error), { status: response.status });
  status = result.status;
  return result;
}

async function loadClip(address) {
  const response = await fetch(address);
  if (!response.ok) throw Object.assign(new Error((await response.json()).error), { status: response.status });
  if (response.headers.get("content-type").includes("json")) return conversation(await response.json());
  const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true, preload: "auto" });
  video.src = URL.createObjectURL(await response.blob());
  video.onended = loop;
  await new Promise((resolve, reject) => {
    video.onloadedmetadata = resolve;
    video.onerror = () => reject(Object.assign(new Error("This browser cannot play H.264 video."), { status: 415 }));
  });
  video.classList.toggle("small", video.videoWidth < 200);
  return video;
}

function conversation({ messages }) {
  const box = Object.assign(document.createElement("div"), { className: "conversation", tabIndex: 0 });
  for (const { role, content } of messages) {
    const line = Object.assign(document.createElement("p"), { textContent: content });
    line.dataset.role = role;
    line.classList.toggle("own", role === "assistant" || role === "completion");
    box.append(line);
  }
  return box;
}

const load = async (pair) => ({ id: pair.id, clips: await Promise.all(PLACES.map((place) => loadClip(pair[place]))) });
const videos = () => (shown?.clips ?? []).filter((clip) => clip instanceof HTMLVideoElement);
const done = () => status && status.labels >= status.budget;
const say = (text) => ($("message").textContent = text);

function replay() {
  clearTimeout(restart);
  for (const video of videos()) {
    video.currentTime = 0;
    video.playbackRate = SPEEDS[speed];
    video.play().catch(() => {}); // A new pair may interrupt it.
  }
}

// Two looping videos would drift apart, so they start again together, after a breath.
function loop() {
  clearTimeout(restart);
  if (videos().every((video) => video.ended)) restart = setTimeout(replay, 350);
}

function render() {
  if (shown !== pairs[0]) {
    shown = pairs[0];
    PLACES.forEach((place, index) => $(place).replaceChildren(shown?.clips[index] ?? ""));
    const [video] = videos();
    const shape = video ? video.videoWidth / video.videoHeight : 9;
    $("pair").style.setProperty("--shape", shape);
    $("pair").classList.toggle("wide", shape > 1.2);
    $("pair").dataset.id = shown?.id ?? "";
    replay();
  }
  $("pair").hidden = $("neither").hidden = !shown;
  $("notice").hidden = !!shown;
  $("notice").textContent = notice();
  if (!status) return;
  $("instructions").textContent = status.instructions;
  $("count").textContent = `${status.labels} of ${status.budget} labels`;
  $("state").textContent = !offline ? STATES[status.state] : done() ? "The run has ended." : "Not connected.";
  $("progress").value = status.labels / (status.budget || 1);
  const people = Object.entries(status.authors).map(([name, count]) => `${name} ${count}`);
  if (status.answered_twice) people.push(`agreement ${Math.round(100 * status.agreement)}% on ${status.answered_twice} pairs`);
  $("people").textContent = people.length > 1 ? people.join(" · ") : "";
}

function notice() {
  if (done()) return "That was the last pair. Thank you. Once training ends, “prefrl report” shows what was learned.";
  if (offline) return "The run cannot be reached. This page reconnects when it is back.";
  if (status?.state === "stopped" && !status.open) return "No pair is left. Resume the run for more.";
  return "No pair is waiting. The next one will appear here.";
}

async function fill() {
  if (fetching) return;
  fetching = true;
  try {
    do {
      const { pair } = await (pairs.length < 2 ? call("next", { holding: pairs.map(({ id }) => id) }) : refresh());
      if (offline) say("");
      offline = false;
      if (!pair) break;
      const loaded = await load(pair);
      if (!pairs.some(({ id }) => id === pair.id)) pairs.push(loaded);
      render();
    } while (pairs.length < 2);
  } catch (error) {
    offline = !error.status;
    if (error.status) say(error.message);
  }
  fetching = false;
  render();
}

async function refresh() {
  const response = await fetch(`/api/status?token=${token}`);
  if (response.ok) status = await response.json();
  return {};
}

function drop(pair) {
  pairs = pairs.filter((other) => other !== pair);
  for (const clip of pair.clips) if (clip.src) URL.revokeObjectURL(clip.src);
}

async function answer(choice) {
  const pair = shown;
  if (!pair) return;
  try {
    await call("answer", { id: pair.id, choice });
    say(`Saved: ${SAID[choice]}.`);
  } catch (error) {
    if (error.status !== 404 && error.status !== 409) throw error;
    say(error.message);
  }
  drop(pair);
}

async function undo() {
  const pair = await load((await call("undo")).pair);
  pairs = [pair, ...pairs.filter(({ id }) => id !== pair.id)];
  say("Undone. Here is that pair again.");
}

async function act(action) {
  if (action === "replay") return replay();
  if (action === "speed") {
    speed = (speed + 1) % SPEEDS.length;
    $("speed").textContent = `Speed ${SPEEDS[speed]}×`;
    return replay();
  }
  if (busy) return;
  busy = true;
  try {
    await (action === "undo" ? undo() : answer(action));
  } catch (error) {
    say(error.status ? error.message : "Not saved: the run cannot be reached. Try again in a moment.");
  }
  busy = false;
  render();
  fill();
}

function rename(name) {
  $("author").value = author = name.trim() || author;
  localStorage.setItem("prefrl-author", author);
}

for (const button of document.querySelectorAll("button")) button.onclick = () => act(button.dataset.action);
$("author").onchange = ({ target }) => rename(target.value);
document.onkeydown = (event) => {
  if (event.target === $("author")) return void (event.key === "Enter" && event.target.blur());
  const action = KEYS[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!event.repeat) act(action); // A held key would answer pairs unseen.
};
rename(author);
fill();
setInterval(() => document.hidden || fill(), 1000);
