// What opens over the question: the list of recent answers, the present agent, and the help.
const PRESENT_MS = 180_000; // The run draws that clip only when it is asked for.

let visit = 0; // Counts the dialogs that were opened or closed, so that a late reply fills no other.
let borrowed = []; // The clips that the open dialog has loaded.

// Of a long list, only the videos on the screen play.
const inView = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) target[isIntersecting ? "play" : "pause"]()?.catch(() => {});
});

const isAside = () => aboutToAskWho || !!document.querySelector("dialog[open]");

// Opens a dialog, and shows in `box` what `make` returns, or why it has failed.
async function openWith(dialog, box, waiting, make) {
  const opened = ++visit;
  box.replaceChildren(element("p", {}, waiting));
  dialog.showModal();
  const content = await make().catch((error) => [element("p", {}, error.status ? error.message : "The run cannot be reached.")]);
  if (opened === visit) box.replaceChildren(...content);
}

function looping(clip) {
  borrowed.push(clip);
  if (clip.src) inView.observe(Object.assign(clip, { loop: true }));
  return element("div", { className: "clip" }, clip);
}

async function answerInList({ pair, choice, answered_at }) {
  const { clips, prompt } = await load(pair).catch(() => ({ clips: [] }));
  const boxes = clips.map(looping);
  if (clips.length > 1) boxes.forEach((box, place) => (box.dataset.name = form.nameOf(place)));
  const when = new Date(1000 * answered_at).toLocaleTimeString([], { hour: "numeric", minute: "2-digit" });
  const mend = () => ($("recent").close(), act(`undo ${pair.id}`));
  const button = element("button", { onclick: mend, disabled: !clips.length }, "Answer again");
  return element("article", {}, prompt ?? "", element("div", {}, ...boxes), element("div", {}, `${when} · ${wording(choice)}`, button));
}

function showRecent() {
  return openWith($("recent"), $("answers"), "Loading…", async () => {
    const { answers } = await call("recent", {});
    return answers.length ? Promise.all(answers.map(answerInList)) : [element("p", {}, "You have given no answer yet.")];
  });
}

function showPresent() {
  if ($("watch").hidden) return;
  const wanted = !status.asking;
  $("enough").textContent = wanted ? "Go on asking" : "That is it: ask no more";
  $("enough").onclick = () => setAsking(wanted);
  $("consequence").textContent = wanted
    ? "The asking has ended. It can go on for as long as the agent trains."
    : "Once the asking has ended, the agent trains to the end of the run on the answers so far.";
  return openWith($("present"), $("play"), "Drawing its latest play…", async () => {
    if (!status.watchable) return [];
    const clip = await loadClip(`/api/present?token=${token}`, PRESENT_MS);
    const shownAs = clip.src ? Object.assign(clip, { controls: true }) : conversation(clip);
    return [looping(shownAs), element("p", {}, "This is its latest play in training, where it also tries things at random.")];
  });
}

async function setAsking(wanted) {
  try {
    await call("asking", { asking: wanted });
  } catch (error) {
    return ($("consequence").textContent = error.status ? error.message : "The run did not confirm that. Try again in a moment.");
  }
  if (!wanted) pairs.forEach(drop);
  $("present").close();
  say("");
  render();
}

function showKeys() {
  const film = [
    ["↓ ↑", form?.filmKeys.arrowdown ? "Do what E and C do." : "↑ does what C does."],
    ["Space", "Pauses the clips, or plays them. Drag the timeline to any moment; a red mark there is the end of an episode."],
    [", .", "Goes one frame back, or on."],
    ["R, S", "Plays from the start; changes the speed."],
    ["Z", "Enlarges each clip in turn. Escape shows all again."],
  ];
  const rows = [
    ...(form?.help ?? []),
    ["C", "Can’t tell: spends a label, and teaches nothing."],
    ["L", "Later: puts the question off, and spends nothing."],
    ...(videos().length || !shown ? film : [["↓ ↑", "Scrolls the replies."]]),
    ["U", "Undo: takes back your last answer, and then the one before."],
    ["M", "Mend: lists your latest answers, so that you can give one again."],
    ...($("watch").hidden ? [] : [["W", "Shows the agent as it is now. There, “That is it” ends the asking."]]),
  ];
  $("key-list").replaceChildren(...rows.flatMap(([keys, meaning]) => [element("dt", {}, keys), element("dd", {}, meaning)]));
  $("keys").showModal();
}

const DIALOGS = { recent: showRecent, watch: showPresent, keys: showKeys };

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.onclose = () => {
    if (isAside()) return; // Another has opened since.
    visit++;
    for (const box of [$("answers"), $("play")]) box.replaceChildren();
    inView.disconnect();
    release(borrowed.splice(0));
    document.activeElement.blur(); // Enter would press the button that opened it.
    awaitLook();
  };
}
