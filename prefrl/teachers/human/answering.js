"use strict";
// How each kind of answer is given. A form lays out a query's clips, and turns keys and buttons into a `choice`.
const $ = (id) => document.getElementById(id);
const LETTERS = "ABCDEFGH";
const ORDINALS = ["1st", "2nd", "3rd", "4th", "5th", "6th", "7th", "8th"];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function answerButton(action, key, caption) {
  const button = element("button", { className: "choose answer" }, key ? element("kbd", {}, key) : "", element("span", {}, caption));
  button.dataset.action = action;
  return button;
}

function panels(clips, names, below = () => []) {
  $("pair").className = "many";
  $("pair").replaceChildren(...clips.map((clip, place) => {
    const box = element("div", { className: "clip" }, clip);
    if (clips.length > 1) box.dataset.name = names[place];
    return element("section", {}, box, ...below(place));
  }));
  arrange();
}

// Takes the number of columns at which videos are largest, or at which text is still easy to read.
function arrange() {
  const count = $("pair").children.length, video = $("pair").querySelector("video");
  if (!count) return;
  const width = Math.min(innerWidth, 1080) - 24, height = innerHeight - 290, button = $("pair").querySelector(".choose") ? 54 : 0;
  const size = (columns) => Math.min((width / columns) * video.videoHeight / video.videoWidth, height / Math.ceil(count / columns) - button);
  const options = Array.from({ length: count }, (_, index) => index + 1);
  const most = video ? options.reduce((a, b) => (size(b) > size(a) ? b : a)) : Math.max(1, Math.min(count, Math.floor(width / 250)));
  const columns = Math.ceil(count / Math.ceil(count / most));
  $("pair").style.setProperty("--columns", columns);
  $("pair").style.setProperty("--rows", Math.ceil(count / columns));
  $("pair").classList.toggle("list", columns === 1 && count > 1 && !video);
}

const pairForm = () => ({
  noun: "pair",
  keys: { arrowleft: "left", arrowright: "right", e: "tie" },
  filmKeys: { arrowdown: "tie" },
  show(clips) {
    ["left", "right"].forEach((place, index) => $(place).replaceChildren(clips[index] ?? ""));
    const [video] = clips;
    if (video) $("pair").classList.toggle("wide", !video.videoWidth || video.videoWidth > 1.2 * video.videoHeight);
  },
  choose: (action) => action,
  nameOf(place) {
    const stacked = getComputedStyle(document.querySelector(".stacked")).display !== "none";
    return (stacked ? ["Top", "Bottom"] : ["Left", "Right"])[place];
  },
  wording(choice) {
    return choice === "tie" ? "equally good" : `${this.nameOf(Number(choice === "right")).toLowerCase()} is better`;
  },
  help: [["← →", "The left, or the right, is better."], ["E", "They are equally good."]],
});

// Each choice has a button and a digit, as the grades of a strength or a rating have.
// More than nine choices have no digits, since typing 10 would answer with the first.
function choiceForm(choices, tieName) {
  const captions = new Map(choices), digits = choices.length > 9 ? [] : choices.map((_, index) => index + 1);
  const keys = Object.fromEntries(digits.map((digit, index) => [digit, `choice ${index}`]));
  const caption = (name) => (/^\d+$/.test(name) ? `${name}: ${captions.get(name)}` : captions.get(name));
  $("choices").replaceChildren(...choices.map(([name], index) => answerButton(`choice ${index}`, digits[index], captions.get(name))));
  $("tie").hidden = true;
  const tie = choices.findIndex(([name]) => name === tieName);
  return {
    noun: "question",
    keys: tie < 0 ? keys : { ...keys, e: `choice ${tie}` },
    filmKeys: tie < 0 ? {} : { arrowdown: `choice ${tie}` },
    show: (clips) => panels(clips, LETTERS),
    choose: (action) => choices[action.split(" ")[1]]?.[0],
    nameOf: (place) => LETTERS[place],
    wording: caption,
    help: [...(digits.length ? [[`1–${digits.length}`, "Gives the answer with that number."]] : []), ...(tie < 0 ? [] : [["E", "They are equally good."]])],
  };
}

// The clips are picked from the best down. The last one is picked too: if the answer went without it, whoever typed
// its digit all the same would give the next question a first place.
function rankingForm() {
  let count = 0, picks = [], tying = false; // Each pick has its place, and whether it ties with the one before.
  let draft; // The key in sessionStorage under which the picks outlast a reload.
  const spelled = (all) => all.map(({ place, tied }, index) => (index ? ">="[+tied] : "") + LETTERS[place]).join("");
  const rest = (all) => [...Array(count).keys()].filter((place) => !all.some((pick) => pick.place === place));
  function refresh() {
    const ranks = [];
    picks.forEach(({ tied }, index) => ranks.push(tied ? ranks[index - 1] : index));
    const untied = !picks.length ? "Best" : picks.length < count - 1 ? "Next best" : "Last";
    const next = tying ? `Also ${ORDINALS[ranks.at(-1)]}` : untied;
    [...$("pair").children].forEach((section, place) => {
      const index = picks.findIndex((pick) => pick.place === place);
      section.classList.toggle("picked", index >= 0);
      section.querySelector("button span").textContent = index < 0 ? next : ORDINALS[ranks[index]];
    });
    $("tie").querySelector("span").textContent = !picks.length ? "All tie" : picks.length < count - 1 ? "The rest tie" : "Done";
    $("with").setAttribute("aria-pressed", tying);
    $("with").disabled = !picks.length;
    if (picks.length) sessionStorage.setItem(draft, JSON.stringify({ picks, tying }));
    else sessionStorage.removeItem(draft);
  }
  $("with").hidden = false;
  return {
    noun: "question",
    keys: { ...Object.fromEntries([...LETTERS].map((_, place) => [place + 1, `pick ${place}`])), e: "tie", t: "with", "=": "with", enter: "last" },
    filmKeys: { arrowdown: "tie" },
    show(clips, key) {
      [count, draft] = [clips.length, key];
      ({ picks, tying } = JSON.parse(sessionStorage.getItem(draft)) ?? { picks: [], tying: false });
      panels(clips, "12345678", (place) => [answerButton(`pick ${place}`, place + 1, "")]);
      refresh();
    },
    choose(action) {
      const place = action === "last" && picks.length === count - 1 ? rest(picks)[0] : Number(action.split(" ")[1]);
      if (action === "tie") return spelled([...picks, ...rest(picks).map((place, index) => ({ place, tied: index > 0 || tying }))]);
      if (action === "with") tying = picks.length > 0 && !tying;
      if (rest(picks).includes(place)) {
        const all = [...picks, { place, tied: tying }];
        if (all.length === count) return spelled(all);
        [picks, tying] = [all, false];
      }
      refresh();
    },
    // Takes back a pick, and returns whether there was one.
    back() {
      tying = false;
      const pick = picks.pop();
      if (pick) refresh();
      return !!pick;
    },
    nameOf: (place) => `Clip ${place + 1}`,
    help: [
      ["1 2 …", "Picks the best of those that are left. The answer is sent once all have a place."],
      ["T", "The next pick ties with the one before."],
      ["E", "All that are left are equally good."],
    ],
    wording: (choice) => [...choice].map((sign) => LETTERS.indexOf(sign) + 1 || sign).join(" "),
  };
}

const formOf = ({ choices, tie }) => (!choices.length ? rankingForm() : choices[0][0] === "left" ? pairForm() : choiceForm(choices, tie));
