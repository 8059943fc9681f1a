import pytest
from playwright.sync_api import expect

from examples.scripted import call
from prefrl.config.compose import compose
from prefrl.feedback.answers import read_answers
from prefrl.feedback.kinds import Pairs, Ranking, Rating, Strength
from prefrl.teachers.slow.query_queue import QueryQueue
from tests.browser import page_at, until

pytestmark = pytest.mark.slow

VIDEOS = "[...document.querySelectorAll('video')]"
SHADES = f"""{VIDEOS}.map((video) => {{
  const canvas = new OffscreenCanvas(1, 1).getContext('2d');
  canvas.drawImage(video, 0, 0, 1, 1);
  return canvas.getImageData(0, 0, 1, 1).data[0];
}})"""
PLAYING = f"{VIDEOS}.filter((video) => video.currentTime > 0.1 && video.videoWidth == 48).length == 2"


IN_VIEW = """[...document.querySelectorAll('.answer:not([hidden]), [data-action=undo], #left, #right')].every((x) => {
  const box = x.getBoundingClientRect();
  return box.top >= 0 && box.bottom <= innerHeight && box.right <= innerWidth && box.height > 30;
})"""


def ready(page):
    expect(page.locator("#pair")).to_have_attribute("data-ready", "true", timeout=20_000)


def press(page, key):
    ready(page)
    shown = page.get_attribute("#pair", "data-id")
    page.keyboard.press(key)
    expect(page.locator("#pair")).not_to_have_attribute("data-id", shown)


def test_each_key_stores_the_right_label_whichever_side_the_first_clip_is_on(office, browser):
    served = office(40)
    with page_at(browser, served.link) as page:
        for key, if_left, if_right in [
            ("ArrowLeft", 1, 0),
            ("ArrowRight", 0, 1),
            ("ArrowDown", 0.5, 0.5),
            ("ArrowUp", None, None),
        ]:
            sides = set()
            while len(sides) < 2:
                until(page, PLAYING)
                left, right = page.evaluate(SHADES)
                assert abs(left - right) > 200
                press(page, key)
                assert list(served.archive)[-1].p_first == (if_left if left > right else if_right)
                sides.add(left > right)


def test_clips_loop_in_step_and_undo_replay_and_speed_work(office, browser):
    served = office(2)
    with page_at(browser, served.link) as page:
        until(page, f"{VIDEOS}.length == 2 && {VIDEOS}.every((video) => video.ended)")
        until(page, f"{VIDEOS}.every((video) => !video.ended) && {PLAYING}")
        left, right = page.evaluate(f"{VIDEOS}.map((video) => video.currentTime)")
        assert abs(left - right) < 0.1
        page.keyboard.press("s")
        page.keyboard.press("s")
        assert page.evaluate(f"{VIDEOS}.map((video) => video.playbackRate)") == [0.25, 0.25]
        until(page, f"{VIDEOS}[0].currentTime > 0.4")
        page.keyboard.press("r")
        assert page.evaluate(f"{VIDEOS}[0].currentTime") < 0.4

        assert page.evaluate("pairs.length") == 2
        first = page.get_attribute("#pair", "data-id")
        press(page, "ArrowLeft")
        expect(page.locator("#count")).to_have_text("1 of 99 labels")
        press(page, "u")
        assert page.get_attribute("#pair", "data-id") == first
        expect(page.locator("#message")).to_contain_text("Took back “left is better”")
        assert not len(served.archive)


def test_a_phone_waits_for_a_pair_and_shows_names_and_conversations_as_text(office, browser):
    markup = "<img src=x onerror=alert(1)>"
    served = office(
        1, messages=[[{"role": "user", "content": "Hi" * 200}, {"role": "assistant", "content": markup}]] * 2
    )
    served.queue.answer(served.queue.lease(markup, ()), markup, 0.5)
    with page_at(browser, served.link, viewport={"width": 360, "height": 700}) as page:
        expect(page.locator("#notice")).to_contain_text("No pair is waiting")
        expect(page.locator("h1")).to_have_text("Prefer <b>white</b>.")
        served.post(1)
        expect(page.locator("#left .judged")).to_have_text(markup)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        ready(page)
        page.click("[data-action=right]")
        expect(page.locator("footer")).to_contain_text(f"{markup} 1")
        assert page.locator("img").count() == 0
    assert len(served.archive) == 2


@pytest.mark.parametrize("gesture", ["double click", "double tap", "held Enter", "two keys"])
def test_one_gesture_gives_one_answer(gesture, office, browser):
    served = office(5)
    with page_at(browser, served.link) as page:
        ready(page)
        until(page, "pairs.length == 2")
        page.focus("[data-action=left]")
        if gesture == "double click":
            page.dblclick("[data-action=left]", delay=60)
        elif gesture == "held Enter":
            page.keyboard.down("Enter")
            expect(page.locator("#count")).to_have_text("1 of 99 labels")
            ready(page)
            page.keyboard.down("Enter")
            page.keyboard.up("Enter")
        else:  # The second comes just as the next pair appears, however slow this machine is.
            key = "document.body.dispatchEvent(new KeyboardEvent('keydown', {key: 'e', bubbles: true}))"
            act = "document.activeElement.click()" if gesture == "double tap" else key
            page.evaluate(
                f"new MutationObserver(() => {act}).observe($('pair'), {{attributeFilter: ['data-id']}}); {act}"
            )
        expect(page.locator("#count")).to_have_text("1 of 99 labels")
        ready(page)
        assert len(served.archive) == 1


def test_an_open_page_keeps_its_lease(office, browser):
    served = office(1, lease_seconds=30)
    with page_at(browser, served.link) as page:
        ready(page)
        (key,) = served.queue._leases
        served.queue._leases.release(key)
        while key not in served.queue._leases:
            page.wait_for_timeout(50)
        assert call(served.link, "next", author="other")["pair"] is None


def test_a_person_who_changes_their_name_stays_one_person_and_can_undo(office, browser):
    served = office(4)
    with page_at(browser, served.link) as page:
        press(page, "ArrowLeft")
        press(page, "ArrowDown")
        page.fill("#author", "名\u3000前")
        page.keyboard.press("Enter")
        expect(page.locator("#message")).to_contain_text("now under the name 名 前")
        press(page, "u")
        expect(page.locator("#message")).to_contain_text("Took back “equally good”")
    assert QueryQueue(served.archive, Pairs(), 0, 60).figures()["authors"] == {"名 前": 1}


def test_a_name_that_another_person_has_takes_none_of_their_answers(office, browser):
    served = office(4)
    for _ in range(2):
        served.queue.answer(served.queue.lease("Ann", ()), "Ann", 1)
    with page_at(browser, served.link) as page:
        press(page, "ArrowLeft")
        for name, authors in (("Ann", {"Ann": 2, "Ann #2": 1}), ("Anna", {"Ann": 2, "Anna": 1})):
            page.fill("#author", name)
            page.keyboard.press("Enter")
            expect(page.locator("#message")).to_contain_text(f"now under the name {name}.")
            assert served.queue.figures()["authors"] == authors
    assert [x.author for x in read_answers(served.archive)][:2] == ["Ann", "Ann"]


@pytest.mark.parametrize("mishap", ["another tab", "lost reply", "lost reply, then another answer", "lost request"])
def test_undo_brings_back_the_pair_in_question_and_deletes_no_other_answer(mishap, office, browser):
    served = office(5)
    with page_at(browser, served.link) as page:
        press(page, "ArrowLeft")
        ready(page)
        good, disputed = read_answers(served.archive), page.get_attribute("#pair", "data-id")
        if mishap == "another tab":
            call(served.link, "answer", author=page.evaluate("person.author"), id=disputed, choice="left")
        else:
            sent = "" if mishap == "lost request" else "await realFetch(address, options);"
            lose = (
                f"address.endsWith('answer') ? (async () => {{ fetch = realFetch; {sent} throw new TypeError(); }})()"
            )
            page.evaluate(
                f"{{ const realFetch = fetch; fetch = (address, options) => {lose} : realFetch(address, options); 0 }}"
            )
            page.keyboard.press("ArrowLeft")
            expect(page.locator("#message")).to_contain_text("did not confirm")
        if "another" in mishap:
            press(page, "ArrowRight")
            expect(page.locator("#message")).to_contain_text("Undo brings it back")
        page.keyboard.press("u")
        expect(page.locator("#message")).to_contain_text("Here is that pair again")
        assert (page.get_attribute("#pair", "data-id"), read_answers(served.archive)) == (disputed, good)


def test_space_and_enter_do_nothing_after_a_click(office, browser):
    served = office(5)
    with page_at(browser, served.link) as page:
        for action, labels in (("left", 1), ("tie", 2), ("undo", 1)):
            ready(page)
            page.click(f"[data-action={action}]")
            expect(page.locator("#count")).to_have_text(f"{labels} of 99 labels")
            until(page, "!busy")
            ready(page)
            page.keyboard.press("Space")
            page.keyboard.press("Enter")
            assert not page.evaluate("busy") and len(served.archive) == labels


def test_an_idle_page_hands_over_what_it_does_not_show_and_the_other_says_why_it_waits(office, browser):
    served = office(2)
    served.status["state"] = "paused"
    with page_at(browser, served.link) as idle:
        until(idle, "pairs.length == 2")
        with page_at(browser, served.link) as page:
            press(page, "ArrowLeft")
            expect(page.locator("#notice")).to_contain_text("The open pair is on another screen")
        until(idle, "pairs.length == 1")
        press(idle, "ArrowLeft")
    assert len(served.archive) == len(read_answers(served.archive)) == 2


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("Promise.reject(new DOMException('', 'TimeoutError'))", "does not respond"),
        ("Promise.reject(new TypeError())", "cannot be reached"),
        ("Promise.resolve(new Response('<h1>Bad gateway', {status: 502}))", "cannot be reached"),
        ("realFetch(address, {...options, headers: {authorization: 'Bearer old'}})", "token is missing or wrong"),
    ],
)
def test_the_page_tells_why_it_has_no_reply_and_comes_back(trouble, words, office, browser):
    served = office(1)
    with page_at(browser, served.link) as page:
        ready(page)
        page.evaluate(f"realFetch = fetch.bind(window); fetch = (address, options) => {trouble}; 0")
        expect(page.locator("#notice")).to_contain_text(words)
        expect(page.locator("#pair")).to_be_hidden()
        page.evaluate("fetch = realFetch; 0")
        press(page, "ArrowLeft")


def test_a_run_that_hangs_is_noticed(office, browser):
    served = office(1)
    with page_at(browser, served.link) as page:
        ready(page)
        with served.queue._lock:
            expect(page.locator("#notice")).to_contain_text("does not respond", timeout=30_000)
        ready(page)


def test_a_wrong_token_gets_a_page_and_no_json(office, browser):
    with page_at(browser, office(1).link[:-1]) as page:
        expect(page.locator("h1")).to_contain_text("does not open the labelling page")
        expect(page.locator("p")).to_contain_text("The token is missing or wrong")


@pytest.mark.parametrize(("state", "words"), [("stopped", "was stopped"), ("finished", "has finished")])
def test_the_page_tells_a_stopped_run_from_a_finished_one(state, words, office, browser, monkeypatch):
    monkeypatch.setattr("prefrl.teachers.human.server._FAREWELL_SECONDS", 2.5)
    served = office(1)
    with page_at(browser, served.link) as page:
        ready(page)
        served.status["state"] = state
        served.server.close()
        until(page, "offline")
        expect(page.locator("#notice")).to_contain_text(words)


@pytest.mark.parametrize("kept", [None, 0, 0.95])
def test_a_pair_whose_clip_is_gone_or_damaged_is_passed_over(kept, office, browser):
    served = office(1)
    content = (clip := next(served.queue.clips.folder.iterdir())).read_bytes()
    clip.unlink()
    if kept is not None:
        clip.write_bytes(content[: int(kept * len(content))])
    served.post(1)
    with page_at(browser, served.link) as page:
        press(page, "ArrowLeft")
    assert ([c.query.id for c in served.archive], served.queue.book.open_queries()) == (["query 1"], [])


@pytest.mark.parametrize(("width", "height", "word"), [(360, 640, "top"), (640, 320, "left")])
def test_on_a_phone_the_words_match_and_the_buttons_stay_in_view(width, height, word, office, browser):
    served = office(2)
    with page_at(browser, served.link, viewport={"width": width, "height": height}) as page:
        ready(page)
        assert page.evaluate(IN_VIEW)
        assert word in page.inner_text("[data-action=left]").lower()
        page.click("[data-action=left]")
        expect(page.locator("#message")).to_have_text(f"Saved: {word} is better.")


@pytest.mark.parametrize("text", [False, True])
def test_a_small_phone_has_room_for_what_is_judged(text, office, browser):
    prompt, replies = {"role": "user", "content": "A long question. " * 53}, ("Yes. " * 60, "No. " * 60)
    served = office(2, messages=text and [[prompt, {"role": "assistant", "content": x}] for x in replies])
    served.status["instructions"] = compose({"env": "cartpole"}).values["env"]["instructions"]
    with page_at(browser, served.link, viewport={"width": 360, "height": 640}) as page:
        ready(page)
        assert page.evaluate(IN_VIEW)
        assert all(page.locator(place).bounding_box()["height"] > 130 for place in ("#left", "#right"))


def test_a_long_prompt_is_shown_once_and_scrolling_answers_nothing(office, browser):
    prompt = {"role": "user", "content": "A long question.\n" * 200}
    served = office(2, messages=[[prompt, {"role": "assistant", "content": x * 200}] for x in ("Yes.\n", "No.\n")])
    with page_at(browser, served.link) as page:
        ready(page)
        assert page.get_by_text("A long question").count() == 1 and page.evaluate(IN_VIEW)
        for key in ("ArrowDown", "ArrowDown", "ArrowUp"):
            page.keyboard.press(key)
        assert page.evaluate("$('left').firstChild.scrollTop") > 0
        press(page, "e")
        assert page.evaluate("$('left').firstChild.scrollTop") == 0
    assert [c.p_first for c in served.archive] == [0.5]


def places_by_shade(page):
    """The places on the screen of a query's first fragment, its second, and so on."""
    until(page, f"{VIDEOS}.length && {VIDEOS}.every((video) => video.currentTime > 0.1)")
    shades = page.evaluate(SHADES)
    return sorted(range(len(shades)), key=lambda place: -shades[place])


def test_a_ranking_takes_keys_or_clicks_with_ties_and_undo(office, browser):
    served = office(4, kind=Ranking())
    with page_at(browser, served.link, viewport={"width": 360, "height": 640}) as page:
        ready(page)
        assert page.evaluate(IN_VIEW.replace("#left", "video"))
        first, second, third, fourth = (str(place + 1) for place in places_by_shade(page))
        for key in (first, "u", third, third, "t", second, fourth):
            page.keyboard.press(key)
        press(page, first)
        assert list(served.archive)[-1].marks == pytest.approx((0, 5 / 6, 5 / 6, 1 / 3))
        press(page, "u")
        assert not len(served.archive)
        ready(page)
        page.locator("#pair section").nth(int(second) - 1).locator("video").click()
        page.click("#tie")
        expect(page.locator("#count")).to_have_text("1 of 99 labels")
        assert list(served.archive)[-1].marks == pytest.approx((1 / 3, 1, 1 / 3, 1 / 3))


@pytest.mark.parametrize(("kind", "if_first_on_left", "otherwise"), [(Strength(), 0.75, 0.25), (Rating(), 2, 2)])
def test_a_grade_takes_one_key_or_click(kind, if_first_on_left, otherwise, office, browser):
    served = office(3, kind=kind)
    with page_at(browser, served.link) as page:
        expected = otherwise if places_by_shade(page)[0] else if_first_on_left
        press(page, "2")
        ready(page)
        page.locator("#choices button").nth(2).click()
        expect(page.locator("#count")).to_have_text("2 of 99 labels")
        press(page, "e" if kind.clips == 2 else "3")
    assert [c.marks[0] for c in served.archive] == [expected, *[0.5 if kind.clips == 2 else 3] * 2]
