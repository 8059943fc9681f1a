// Who sits at this browser. A person is a random id, and their name is only what they are called.
// They are kept in a cookie, which all ports of a host share, and in localStorage, which outlasts a cookie.
const COOKIE = "prefrl-person";
const COOKIE_SECONDS = 400 * 24 * 3600; // Browsers allow no more.

let person = {}; // `author` is the id, and `answeredAs` the name under which they last gave an answer.
let introduced = null; // The person as the run knows them.
let aboutToAskWho = false;

const tidy = (name) => [...name.normalize("NFC").replace(/[\s\p{Cc}\p{Cs}]+/gu, " ").trim()].slice(0, 64).join("");
const guestName = (author) => `guest-${author.slice(7, 11)}`;
const isGuest = ({ author, name }) => name === guestName(author);
const sameName = (one, other) => one.toLowerCase() === other.toLowerCase();

function newPerson(name) {
  const digits = [...crypto.getRandomValues(new Uint8Array(8))].map((x) => x.toString(16).padStart(2, "0")).join("");
  const author = `person-${digits}`;
  return { author, name: name || guestName(author) };
}

function storedPerson() {
  try {
    const cookie = document.cookie.split("; ").find((x) => x.startsWith(`${COOKIE}=`));
    const stored = JSON.parse(decodeURIComponent(cookie.slice(COOKIE.length + 1)));
    if (stored.author && stored.name) return stored;
  } catch {} // There is no cookie yet, or it has expired.
  const author = localStorage.getItem("prefrl-author"), name = localStorage.getItem("prefrl-name") ?? author;
  return author && { author, name, answeredAs: name };
}

function storePerson(somebody) {
  document.cookie = `${COOKIE}=${encodeURIComponent(JSON.stringify(somebody))}; path=/; max-age=${COOKIE_SECONDS}; samesite=strict`;
  localStorage.setItem("prefrl-author", somebody.author);
  localStorage.setItem("prefrl-name", somebody.name);
  followPerson();
}

// Any tab may have changed the person. Returns whether it is somebody else now.
function followPerson() {
  const before = person;
  person = storedPerson() ?? person;
  if (person.name !== before.name || person.author !== before.author) $("author").value = person.name;
  if (person.author !== before.author) startAfresh();
  return person.author !== before.author;
}

// The run is told each name once, and again after it could not be reached.
async function introduce() {
  const { author, name } = person;
  if (introduced?.author === author && introduced.name === name) return;
  await call("rename", { author, name });
  introduced = { author, name };
}

async function rename(name) {
  const before = person;
  storePerson({ ...person, name });
  try {
    await introduce();
    say(`Your answers are now under the name ${name}.`);
  } catch {
    say("The run cannot be reached. It learns your name once it is back.");
  }
  const disown = () => {
    call("rename", { author: before.author, name: before.name }).catch(() => {});
    handOver(newPerson(name));
  };
  if (last && isGuest(before)) $("message").append(" ", element("button", { onclick: disown }, "The earlier ones were somebody else’s"));
  render();
}

function handOver(next) {
  storePerson(next);
  say(`${next.name} is answering now. Earlier answers stay with those who gave them.`);
  fill();
}

// `typed` is a name that was just entered, if that is why the page asks.
async function askWho(typed = "") {
  if (isAside()) return;
  aboutToAskWho = true;
  const { people } = await api("people").catch(() => ({ people: [] }));
  const option = (caption, choose) => element("button", { onclick: () => ($("who").close(), choose()) }, caption);
  const returning = people.filter(({ author }) => author !== person.author).map(({ author, name, caption, answers }) =>
    option(`I am ${caption} (${answers} ${answers > 1 ? "answers" : "answer"})`, () => handOver({ author, name, answeredAs: name })));
  const staying = `I am still ${person.name}${typed && `, but call me ${typed}`}`;
  $("known").replaceChildren(...returning, option(staying, () => typed && rename(typed)));
  $("newcomer").value = typed;
  $("who").showModal();
  aboutToAskWho = false;
}

// A new name may be a correction, a second person, or somebody who has answered at another browser.
$("author").onblur = () => {
  const typed = tidy($("author").value);
  $("author").value = person.name;
  if (!typed || typed === person.name) return;
  const hasSigned = person.answeredAs === person.name && !isGuest(person);
  const mayReturn = !last && Object.keys(status?.authors ?? {}).some((name) => sameName(name, typed));
  if (hasSigned || mayReturn) askWho(typed);
  else rename(typed);
};
$("hand-over").onclick = () => askWho();
$("new-person").onclick = () => {
  $("who").close();
  handOver(newPerson(tidy($("newcomer").value)));
};
$("newcomer").onkeydown = (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  if (!event.repeat) $("new-person").click();
};
