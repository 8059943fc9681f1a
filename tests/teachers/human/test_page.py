import shutil

import pytest
from playwright.sync_api import expect

from examples.scripted import call
from prefrl.data.answers import read_answers
from tests.browser import PROGRAMS, launched, page_at, until

VIDEOS = "[...document.querySelectorAll('video')]"
SHADES = f"""{VIDEOS}.map((video) => {{
  const canvas = new OffscreenCanvas(1, 1).getContext('2d');
  canvas.drawImage(video, 0, 0, 1, 1);
  return canvas.getImageData(0, 0, 1, 1).data[0];
}})"""
PLAYING = f"{VIDEOS}.filter((video) => video.currentTime > 0.1 && video.videoWidth == 48).length == 2"


IN_VIEW = """[...document.querySelectorAll('.answer, [data-action=undo], #left, #right')].every((x) => {
  const box = x.getBoundingClientRect();
  return box.top >= 0 && box.bottom <= innerHeight && box.right <= innerWidth && box.height > 30;
})"""


@pytest.fixture(scope="module", params=[pytest.param(x, marks=pytest.mark.xdist_group(x)) for x in PROGRAMS])
def browser(request):
    with launched(request.param) as own:
        yield own


def ready(page):
    expect(page.locator("#pair")).to_have_attribute("data-ready", "true", timeout=20_000)


def press(page, key):
    ready(page)
    shown = page.get_attribute("#pair", "data-id")
    page.keyboard.press(key)
    expect(page.locator("#pair")).not_to_have_attribute("data-id", shown)


def test_each_key_stores_the_right_label_whichever_side_the_first_clip_is_on(office, browser):
    own = office(40)
    with page_at(browser, own.link) as page:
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
                assert list(own.archive)[-1].p_first == (if_left if left > right else if_right)
                sides.add(left > right)


def test_clips_loop_in_step_and_undo_replay_and_speed_work(office, browser):
    own = office(2)
    with page_at(browser, own.link) as page:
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
        assert not len(own.archive)


def test_a_phone_waits_for_a_pair_and_shows_names_and_conversations_as_text(office, browser):
    markup = "<img src=x onerror=alert(1)>"
    own = office(1, messages=[[{"role": "user", "content": "Hi" * 200}, {"role": "assistant", "content": markup}]] * 2)
    own.queue.answer(own.queue.lease(markup, ()), markup, 0.5)
    with page_at(browser, own.link, viewport={"width": 360, "height": 700}) as page:
        expect(page.locator("#notice")).to_contain_text("No pair is waiting")
        expect(page.locator("h1")).to_have_text("Prefer <b>white</b>.")
        own.post(1)
        expect(page.locator("#left .own")).to_have_text(markup)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        ready(page)
        page.click("[data-action=right]")
        expect(page.locator("footer")).to_contain_text(f"{markup} 1")
        assert page.locator("img").count() == 0
    assert len(own.archive) == 2


@pytest.mark.parametrize("gesture", ["double click", "double tap", "held Enter", "two keys"])
def test_one_gesture_gives_one_answer(gesture, office, browser):
    own = office(5)
    with page_at(browser, own.link) as page:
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
        assert len(own.archive) == 1


def test_an_open_page_keeps_its_lease(office, browser):
    own = office(1, lease_seconds=30)
    with page_at(browser, own.link) as page:
        ready(page)
        (key,) = own.queue._leases
        own.queue._leases.clear()
        while key not in own.queue._leases:
            page.wait_for_timeout(50)
        assert call(own.link, "next", author="other")["pair"] is None


def test_a_person_who_changes_their_name_stays_one_person_and_can_undo(office, browser):
    own = office(4)
    with page_at(browser, own.link) as page:
        press(page, "ArrowLeft")
        press(page, "ArrowDown")
        page.fill("#author", "名\u3000前")
        page.keyboard.press("Enter")
        expect(page.locator("#message")).to_contain_text("now under the name 名 前")
        press(page, "u")
        expect(page.locator("#message")).to_contain_text("Took back “equally good”")
    assert [answer.author for answer in read_answers(own.archive)] == ["名 前"]


@pytest.mark.parametrize(("state", "words"), [("stopped", "was stopped"), ("finished", "has finished")])
def test_the_page_tells_a_stopped_run_from_a_finished_one(state, words, office, browser, monkeypatch):
    monkeypatch.setattr("prefrl.teachers.human.server._FAREWELL_SECONDS", 2.5)
    own = office(1)
    with page_at(browser, own.link) as page:
        ready(page)
        own.status["state"] = state
        own.server.close()
        until(page, "offline")
        expect(page.locator("#notice")).to_contain_text(words)


def test_a_pair_whose_clip_is_gone_is_passed_over(office, browser):
    own = office(1)
    shutil.rmtree(own.queue.clips.folder)
    own.queue.clips.folder.mkdir()
    own.post(1)
    with page_at(browser, own.link) as page:
        press(page, "ArrowLeft")
    assert ([c.query.id for c in own.archive], own.queue.book.open_queries()) == (["query 1"], [])


@pytest.mark.parametrize(("width", "height", "word"), [(360, 640, "top"), (640, 320, "left")])
def test_on_a_phone_the_words_match_and_the_buttons_stay_in_view(width, height, word, office, browser):
    own = office(2)
    with page_at(browser, own.link, viewport={"width": width, "height": height}) as page:
        ready(page)
        assert page.evaluate(IN_VIEW)
        assert word in page.inner_text("[data-action=left]").lower()
        page.click("[data-action=left]")
        expect(page.locator("#message")).to_have_text(f"Saved: {word} is better.")


def test_a_long_prompt_is_shown_once_and_scrolling_answers_nothing(office, browser):
    prompt = {"role": "user", "content": "A long question.\n" * 200}
    own = office(2, messages=[[prompt, {"role": "assistant", "content": x * 200}] for x in ("Yes.\n", "No.\n")])
    with page_at(browser, own.link) as page:
        ready(page)
        assert page.get_by_text("A long question").count() == 1 and page.evaluate(IN_VIEW)
        for key in ("ArrowDown", "ArrowDown", "ArrowUp"):
            page.keyboard.press(key)
        assert page.evaluate("$('left').firstChild.scrollTop") > 0
        press(page, "e")
        assert page.evaluate("$('left').firstChild.scrollTop") == 0
    assert [c.p_first for c in own.archive] == [0.5]
