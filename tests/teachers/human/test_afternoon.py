"""What makes a long sitting bearable: the player, the list of answers, the pace, and the way to stop."""

from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from prefrl.core import Fragment, Trajectory
from prefrl.teachers.slow.clips import key_of
from prefrl.video import write_video
from tests.browser import page_at, until
from tests.teachers.human.test_page import SHADES, VIDEOS, press, ready

pytestmark = pytest.mark.slow


def test_clips_are_paused_scrubbed_stepped_and_enlarged_and_their_ending_is_marked(office, browser):
    def shows(frame):
        until(page, f"{SHADES}.every((shade) => Math.abs(shade - {25 * frame}) < 8)")
        assert page.evaluate(f"{VIDEOS}.map((video) => video.paused)") == [True, True]

    served, steps = office(0), Trajectory({"obs": np.zeros((11, 3), np.float32)}, np.zeros((10, 1), np.float32))
    ended = Trajectory(steps.cut(0, 4).states, steps.actions[:4], terminated=True).padded(6)
    served.post(0, [Fragment.copy_of(ended), Fragment.copy_of(steps)])
    for side in ("first", "second"):
        frames = (np.full((48, 48, 3), 25 * frame, np.uint8) for frame in range(10))
        write_video(served.queue.clips.find(key_of("query 0"), side), frames, 7)
    with page_at(browser, served.link) as page:
        ready(page)
        side = "Left" if page.get_attribute("#pair", "data-id").endswith("a") else "Right"
        expect(page.locator("#endings span")).to_have_text(f"{side} ends")
        mark = page.locator("#endings span").bounding_box()
        page.mouse.click(mark["x"] + 0.3 * mark["width"], mark["y"] + 20)  # On the mark's line.
        shows(3)
        for key, frame in ((".", 4), (",", 3), (",", 2)):
            page.keyboard.press(key)
            shows(frame)
        page.keyboard.press("Space")
        until(page, f"{VIDEOS}.every((video) => video.currentTime > 0.6)")
        page.keyboard.press("Space")
        assert page.evaluate(f"{VIDEOS}[0].paused && {VIDEOS}[0].currentTime == {VIDEOS}[1].currentTime")
        page.click("#right video")
        assert page.locator("#right").bounding_box()["width"] == page.evaluate("innerWidth")
        page.keyboard.press("Escape")
        expect(page.locator(".large")).to_have_count(0)
        page.keyboard.press("z")
        expect(page.locator("#left.large")).to_be_visible()
        assert not len(served.archive)
        press(page, "ArrowLeft")
        expect(page.locator(".large")).to_have_count(0)


def test_a_question_is_put_off_and_an_earlier_answer_is_mended_from_the_list(office, browser):
    served = office(3)
    with page_at(browser, served.link) as page:
        ready(page)
        put_off = page.get_attribute("#pair", "data-id")
        for key in ("l", "ArrowLeft", "c"):
            press(page, key)
        expect(page.locator("#pair")).to_have_attribute("data-id", put_off)
        first, second = served.archive
        page.keyboard.press("m")
        expect(page.locator("#answers article")).to_contain_text(["can’t tell", "left is better"])  # noqa: RUF001
        until(page, "$('answers').querySelector('video').currentTime > 0")
        page.keyboard.press("ArrowRight")  # It answers nothing behind the list.
        page.get_by_role("button", name="Answer again").nth(1).click()
        expect(page.locator("#message")).to_contain_text("Took back “left is better”")
        until(page, "!busy")
        press(page, "ArrowRight")
    assert {c.query.id: c.p_first for c in served.archive} == {first.query.id: 1 - first.p_first, second.query.id: None}


def test_the_page_tells_the_pace_the_next_sitting_and_the_keys_and_ends_the_asking(office, browser, tmp_path):
    agent = SimpleNamespace(show=lambda: ((tmp_path / "first.mp4").read_bytes(), "video/mp4"))
    served = office(0, agent=agent)
    agent.set_asking, served.queue.pace = served.queue.set_asking, lambda: 4
    served.status.update(due=0, next_sitting={"labels": 30, "seconds": 170}, watchable=True)
    with page_at(browser, served.link, viewport={"width": 360, "height": 640}) as page:
        expect(page.locator("#notice")).to_contain_text("The next has 30 pairs, and begins in about 3 min")
        assert page.title() == "Next in 3 min · prefrl"
        served.status["due"] = 30
        served.post(0)
        ready(page)
        assert page.title() == "● Your turn · prefrl"
        expect(page.locator("#pace")).to_have_text("4.0 s each · left: 2 min this sitting, 7 min in all")

        page.click("[data-action=keys]")
        explained = page.locator("#key-list dt").all_inner_texts()
        keys = page.evaluate("Object.keys({...KEYS, ...FILM_KEYS}).filter((key) => /^[a-z,.]$/.test(key))")
        assert len(keys) > 8 and all(key.upper() in " ".join(explained) for key in keys)
        page.click("#keys form button")

        page.click("#watch")
        until(page, "$('play').querySelector('video')?.currentTime > 0")
        page.click("#enough")
        expect(page.locator("#notice")).to_contain_text("The asking has ended")
        assert (page.title(), served.queue.figures()["open"], len(served.archive)) == ("prefrl", 0, 0)
        page.click("#watch")
        page.get_by_role("button", name="Go on asking").click()
        expect(page.locator("#present")).to_be_hidden()
        assert served.queue.asking
