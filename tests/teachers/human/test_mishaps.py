"""What must survive a stray key, a failed request, a reload, another port and another person."""

import pytest
from playwright.sync_api import expect

from prefrl.feedback.answers import read_answers
from prefrl.feedback.kinds import Pairs, Ranking, Rating, Strength
from prefrl.feedback.kinds.kind import Choice
from tests.browser import launched, page_at, until
from tests.teachers.human.test_page import places_by_shade, press, ready

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("chromium")]

BEST_FIRST = pytest.approx((1, 2 / 3, 1 / 3, 0))


@pytest.fixture(scope="module")
def browser():
    with launched("chromium") as running:
        yield running


def digits_from_best(page):
    ready(page)
    return [str(place + 1) for place in places_by_shade(page)]


def type_name(page, name):
    page.fill("#author", name)
    page.keyboard.press("Enter")


def choose(page, caption):
    page.get_by_role("button", name=caption).click()
    expect(page.locator("#message")).not_to_contain_text("Saved")


def test_no_key_of_a_ranking_reaches_the_next_question(office, browser):
    served = office(4, kind=Ranking())
    with page_at(browser, served.link) as page:
        for ending in (["last", "Enter"], ["Enter"], ["e"]):
            *first_three, last = digits_from_best(page)
            for key in [*first_three, *ending]:
                ready(page)  # Each key comes when the page would take it, as that of a slow typist does.
                page.keyboard.press(last if key == "last" else key)
                until(page, "!busy")
            expect(page.locator(".picked")).to_have_count(0)
    assert [c.marks for c in served.archive] == [BEST_FIRST] * 3


@pytest.mark.parametrize(("kind", "key"), [(Pairs(), "ArrowLeft"), (Rating(), "2"), (Ranking(), "e")])
def test_a_burst_of_keys_gives_one_answer_however_long_it_lasts(kind, key, office, browser):
    served = office(3, kind=kind)
    with page_at(browser, served.link) as page:
        ready(page)
        # The page's own timers keep their order, however slow this machine is.
        hit = f"document.body.dispatchEvent(new KeyboardEvent('keydown', {{key: '{key}', bubbles: true}}))"
        page.evaluate(
            f"async () => {{ for (const _ of Array(8)) {{ {hit}; await new Promise((x) => setTimeout(x, 150)) }} }}"
        )
        until(page, "!busy")
    assert len(served.archive) == 1


def test_a_click_that_began_on_one_question_does_not_answer_the_next(office, browser):
    served = office(3)
    with page_at(browser, served.link) as page:
        ready(page)
        page.hover("[data-action=left]")
        page.mouse.down()
        press(page, "e")
        ready(page)
        page.mouse.up()
        until(page, "!busy")
    assert [c.p_first for c in served.archive] == [0.5]


def test_a_users_kind_has_its_tie_found_and_no_digits_that_could_be_mistaken(office, browser):
    class Tenths(Strength):
        choices = {f"{n} tenths": Choice((n / 10, 1 - n / 10), f"{n} to {10 - n}") for n in range(11)}  # noqa: RUF012

    served = office(2, kind=Tenths())
    with page_at(browser, served.link) as page:
        ready(page)
        page.keyboard.type("10")
        press(page, "e")
    assert [c.p_first for c in served.archive] == [0.5]


def test_the_picks_of_a_ranking_outlast_failed_requests_and_a_reload(office, browser):
    served = office(3, kind=Ranking())
    with page_at(browser, served.link) as page:
        press(page, "e")
        press(page, "u")  # The question on show is now not the one that was leased first.
        first, second, third, last = digits_from_best(page)
        page.keyboard.type(f"{first}s")
        page.route("**/api/*", lambda route: route.abort())
        until(page, "offline")
        expect(page.locator("#pair")).to_be_hidden()
        type_name(page, "Ada")
        page.unroute("**/api/*")
        ready(page)
        page.keyboard.press(second)
        page.reload()
        ready(page)
        expect(page.locator(".picked")).to_have_count(2)
        expect(page.locator("#speed")).to_have_text("2×")  # noqa: RUF001
        page.route("**/api/answer", lambda route: route.abort(), times=1)
        page.keyboard.type(third + last)
        expect(page.locator("#message")).to_contain_text("did not confirm")
        press(page, last)
        assert [c.marks for c in served.archive] == [BEST_FIRST]
        assert served.queue.figures()["authors"] == {"Ada": 1}
        press(page, "u")
        expect(page.locator(".picked")).to_have_count(0)


def test_a_person_stays_one_at_another_port_and_is_recognised_at_another_browser(office, browser):
    served = office(4)
    page = browser.new_page()
    for link in (served.link, served.serve_again()):
        page.goto(link)
        type_name(page, "Ada")
        press(page, "e")
    page.close()
    with page_at(browser, served.link) as page:
        ready(page)
        type_name(page, "ada")
        choose(page, "I am Ada (2 answers)")
        press(page, "e")
    assert served.queue.figures()["authors"] == {"Ada": 3}


def test_a_person_from_before_the_cookie_keeps_their_answers(office, browser):
    served = office(2)
    served.queue.answer(served.queue.lease("person-1", ()), "person-1", 1)
    with page_at(browser, served.link[:-1]) as page:
        page.evaluate("localStorage['prefrl-author'] = 'person-1'; localStorage['prefrl-name'] = 'Ada'")
        page.goto(served.link)
        press(page, "e")
    assert served.queue.figures()["authors"] == {"Ada": 2}


def test_people_who_share_a_browser_keep_their_own_answers(office, browser):
    served = office(5)
    with page_at(browser, served.link) as page:
        press(page, "e")
        guest = page.input_value("#author")
        type_name(page, "Ada")
        choose(page, "somebody else")
        press(page, "e")
        ready(page)
        type_name(page, "Bo")
        page.keyboard.press("ArrowLeft")  # Nobody knows yet whose answer this would be.
        choose(page, "I am new here")
        page.keyboard.press("u")
        expect(page.locator("#message")).to_contain_text("no answer of yours")
        press(page, "e")
        type_name(page, "Bob")
        choose(page, "I am still Bo, but call me Bob")
        press(page, "e")
        until(page, "pairs.length == 1")
        page.click("#hand-over")
        choose(page, "I am Ada (1 answer)")
        press(page, "e")  # Bob had this last pair on his screen.
    assert served.queue.figures()["authors"] == {guest: 1, "Ada": 2, "Bob": 2}
    assert {answer.marks for answer in read_answers(served.archive)} == {(0.5, 0.5)}


def test_each_state_of_the_run_is_told(office, browser, monkeypatch):
    monkeypatch.setattr("prefrl.teachers.slow.query_queue._AFTERTHOUGHT_SECONDS", 0)
    served = office(1)

    def told(heading, notice, **status):
        served.status.update(status)
        page.evaluate("fill()")
        expect(page.locator("#state")).to_contain_text(heading)
        expect(page.locator("#notice")).to_contain_text(notice)

    with page_at(browser, served.link) as page:
        told("is gathering", "")
        told("Training is over. The run waits", "", state="paused", trained=True)
        press(page, "e")
        told("is training", "must play on", state="training", trained=False)
        told("is training", "being drawn", drawing=True)
        told("is training", "Once training ends", budget=1, drawing=False)
        told("is stopped", "The run is stopped", state="stopped")
        told("learns nothing", "no pair is open", state="finished", trained=True)
        told("is finishing", "Once the run has finished", state="paused")
        assert served.queue.dismiss()
        page.keyboard.press("u")
        expect(page.locator("#message")).to_contain_text("was not taken back")
        told("is finishing", "takes no more answers")
        page.route("**/api/*", lambda route: route.abort())
        told("Not connected", "has probably finished")
    assert len(served.archive) == 1


def test_the_replies_of_a_ranking_can_be_read_on_a_phone_that_lies_on_its_side(office, browser):
    prompt = {"role": "user", "content": "A long question. " * 30}
    served = office(1, kind=Ranking(), messages=[[prompt, {"role": "assistant", "content": x * 900}] for x in "abcd"])
    with page_at(browser, served.link, viewport={"width": 640, "height": 320}) as page:
        ready(page)
        assert all(reply.bounding_box()["height"] > 70 for reply in page.locator("#pair .conversation").all())
        page.click("#tie")
        expect(page.locator("#count")).to_have_text("1 of 99 labels")
