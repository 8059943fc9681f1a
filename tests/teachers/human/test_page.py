from playwright.sync_api import expect

from prefrl.data.answers import read_answers
from tests.browser import page_at, until

VIDEOS = "[...document.querySelectorAll('video')]"
SHADES = f"""{VIDEOS}.map((video) => {{
  const canvas = new OffscreenCanvas(1, 1).getContext('2d');
  canvas.drawImage(video, 0, 0, 1, 1);
  return canvas.getImageData(0, 0, 1, 1).data[0];
}})"""
PLAYING = f"{VIDEOS}.filter((video) => video.currentTime > 0.1 && video.videoWidth == 48).length == 2"


def press(page, key):
    shown = page.get_attribute("#pair", "data-id")
    page.keyboard.press(key)
    expect(page.locator("#pair")).not_to_have_attribute("data-id", shown)


def test_each_key_stores_the_right_label_whichever_side_the_first_clip_is_on(office):
    own = office(40)
    with page_at(own.link) as page:
        for key, if_left, if_right in [
            ("ArrowLeft", 1, 0),
            ("ArrowRight", 0, 1),
            ("ArrowDown", 0.5, 0.5),
            ("ArrowUp", None, None),
        ]:
            if key == "ArrowLeft":
                page.fill("#author", "tester")
                page.keyboard.press("Enter")
            sides = set()
            while len(sides) < 2:
                until(page, PLAYING)
                left, right = page.evaluate(SHADES)
                assert abs(left - right) > 200
                press(page, key)
                assert list(own.archive)[-1].p_first == (if_left if left > right else if_right)
                sides.add(left > right)
    assert {answer.author for answer in read_answers(own.archive)} == {"tester"}


def test_clips_loop_in_step_and_undo_replay_and_speed_work(office):
    own = office(2)
    with page_at(own.link) as page:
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
        assert not len(own.archive)


def test_a_phone_waits_for_a_pair_and_shows_names_and_conversations_as_text(office):
    markup = "<img src=x onerror=alert(1)>"
    own = office(1, messages=[{"role": "user", "content": "Hi" * 200}, {"role": "assistant", "content": markup}])
    own.queue.answer(str(own.queue.lease(markup, ())), markup, "tie")
    with page_at(own.link, viewport={"width": 360, "height": 700}, has_touch=True, is_mobile=True) as page:
        expect(page.locator("#notice")).to_contain_text("No pair is waiting")
        expect(page.locator("h1")).to_have_text("Prefer <b>white</b>.")
        own.post(1)
        expect(page.locator("#left .own")).to_have_text(markup)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.tap("[data-action=right]")
        expect(page.locator("footer")).to_contain_text(f"{markup} 1")
        assert page.locator("img").count() == 0
    assert len(own.archive) == 2
