import json
from http.client import HTTPConnection

from examples.scripted import call
from prefrl.feedback.answers import read_answers


def ask(served, path, body=None, token=True, **headers):
    connection = HTTPConnection("127.0.0.1", served.address.port, timeout=10)
    headers |= {"Authorization": f"Bearer {served.address.token}"} if token else {}
    connection.request(
        "GET" if body is None else "POST", path, json.dumps(body) if type(body) is dict else body, headers
    )
    response = connection.getresponse()
    text = response.read().decode(errors="replace")
    connection.close()
    return response.status, text


def test_every_route_needs_the_token(office):
    served = office(1)
    pair = call(served.link, "next", author="a")["pair"]
    names = "status", "next", "hold", "people", "leave", "rename", "answer", "undo", "later", "recent", "asking"
    routes = (f"/api/{name}" for name in (*names, "present"))
    for path in ("/", "/x", pair["left"].partition("?")[0], *routes):
        for query in ("", "?token=wrong", "?token=%C3%A9"):
            status, text = ask(served, path + query, token=False)
            assert (status, "token is missing or wrong" in text) == (401, True)
    assert ask(served, pair["left"], token=False)[0] == 200
    assert served.address.socket.getsockname()[0] == "127.0.0.1"


def test_other_sites_are_refused_but_tunnels_are_not(office):
    served = office(1)
    assert ask(served, "/", Host="rebound.example")[0] == ask(served, "/", Host="[")[0] == 403
    assert ask(served, "/api/next", {"author": "a"}, Origin="http://other.example")[0] == 403
    assert ask(served, "/api/next", {"author": "a"}, Host="localhost:9", Origin="http://localhost:9")[0] == 200


def test_bad_requests_are_refused_with_their_cause_and_store_nothing(office):
    served = office(1)
    good = {"author": "a", "id": call(served.link, "next", author="a")["pair"]["id"], "choice": "left"}
    for body, expected, cause in [
        (b"{", 400, "JSON object"),
        (b"\xff\xfe\x00", 400, "JSON object"),
        (b"[" * 3000, 400, "JSON object"),
        (b" " * 50_000, 413, "4096 bytes"),
        (iter([b" " * 3000] * 3), 413, "4096 bytes"),
        ({"author": "a"}, 400, "'choice' is missing"),
        ({**good, "choice": "first"}, 400, "left, right, tie, skip"),
        ({**good, "choice": []}, 400, "left, right, tie, skip"),
        ({**good, "author": "x" * 65}, 400, "64 printable"),
        ({**good, "author": "\ud800"}, 400, "64 printable"),
        ({**good, "p_first": 1}, 400, "no field 'p_first'"),
        ({**good, "id": ""}, 404, "no query"),
        ({**good, "id": "../../page.json"}, 404, "no query"),
    ]:
        status, text = ask(served, "/api/answer", body)
        assert (status, cause in json.loads(text)["error"]) == (expected, True), text
    assert not len(served.archive)


def test_an_answer_is_stored_once_with_its_author_however_often_it_is_sent(office):
    served = office(1)
    answer = {"author": "a", "id": call(served.link, "next", author="a")["pair"]["id"], "choice": "tie"}
    assert [call(served.link, "answer", **answer)["repeated"] for _ in range(2)] == [False, True]
    assert ask(served, "/api/answer", {**answer, "choice": "left"})[0] == 409
    assert [(x.author, x.marks[0], x.answered_at > 1e9) for x in read_answers(served.archive)] == [("a", 0.5, True)]
