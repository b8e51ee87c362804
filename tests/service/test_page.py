"""The live page, and other pages, in Chromium."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from support import answers, program

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-background-networking", "--host-resolver-rules=MAP other.test 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)


@pytest.fixture
def page(browser):
    with browser.new_context(ignore_https_errors=True) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


def test_it_follows_a_job(page, tcp, project, settled):
    requested, complaints = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    with tcp.client(project=project) as client:
        client.send([*settled, *answers("close a x; close b y")])
        for item in range(100, 700):
            truth = "xy"[item % 2]
            client.learn_many([item] * 4, "abcs", [truth] * 3 + [truth if item < 400 else "x"])
        client.refit()
    page.goto(f"{tcp.server.url}/#project={project}")
    expect(page.locator("#legend")).to_contain_text("640 done")
    expect(page.locator("#uncertain tr").first).to_contain_text("close")
    expect(page.locator("#uncertain tr").first.locator(".votes")).to_have_count(2)
    expect(page.locator("#reports .name").first).to_have_text("s")
    expect(page.locator("#types")).to_contain_text("5 expert")
    expect(page.locator("#alerts")).to_contain_text("s drifted")

    other = f"{project} & #2"
    with tcp.client(project=other) as client:
        client.send(answers("elsewhere a x"))
    page.select_option("#project", other)
    expect(page.locator("#uncertain tr")).to_contain_text(["elsewhere"])
    expect(page.locator("#alerts")).to_be_hidden()
    with tcp.client(project=other) as client:
        client.learn_many(range(99), ["a"] * 99, ["x"] * 99)
    expect(page.locator("#answers")).to_have_text("100")
    expect(page.locator("#rate")).not_to_have_text(["0"])
    assert all(url.startswith(tcp.server.url) for url in requested)
    assert not complaints


def test_markup_stays_text_and_fits_a_phone(page, tcp):
    script, image = "<script>window.ran = 1</script>", "<img src=x onerror='window.ran = 1'>" + "W" * 200
    tcp.talk({"project": image, "item": image, "worker": image, "label": script}, script.encode())
    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(tcp.server.url)
    page.select_option("#project", image)
    expect(page.locator("#uncertain .name")).to_have_text([image, script, script])
    expect(page.locator("#reports .name")).to_have_text(image)
    page.click("summary")
    expect(page.locator("#refused code").first).to_have_text(script)
    assert page.locator("body script, img").count() == 0
    assert page.evaluate("[window.ran, document.documentElement.scrollWidth]") == [None, 340]
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(16, 19, 24)"


def test_it_asks_for_the_token(page, tls, project):
    tls.talk({"project": project, **answers("t a x")[0]})
    page.goto(f"{tls.server.url}/#project={project}")
    page.fill("#token", "guess")
    page.click("button")
    expect(page.locator("#token-note")).to_have_text("That token is wrong.")
    expect(page.locator("#board")).to_be_hidden()
    page.fill("#token", tls.token)
    page.click("button")
    expect(page.locator("#answers")).to_have_text("1")
    page.reload()
    expect(page.locator("#answers")).to_have_text("1")
    assert tls.token not in page.url + page.content()


def test_an_empty_server_and_a_lost_one(page, serve):
    server = serve("--method", "md", "--http", "127.0.0.1:0")
    page.goto(server.url)
    expect(page.locator("#empty")).to_be_visible()
    server.stop()
    expect(page.locator("#problems")).to_contain_text("does not answer")
    serve("--method", "md", "--http", server.url.removeprefix("http://")).talk(*answers("t a x"))
    expect(page.locator("#legend")).to_have_text("Statuses need the method adaptive.")
    expect(page.locator("#uncertain .name").first).to_have_text("t")
    expect(page.locator("#problems")).to_be_hidden()


TRY_EVERYTHING = """async ([origin, body]) => {
    const succeeds = (attempt) => attempt.then(() => true, () => false);
    const opens = (to) => succeeds(new Promise((onopen, onerror) => Object.assign(to, {onopen, onerror})));
    await succeeds(fetch(`${origin}/answers`, {method: "POST", mode: "no-cors", body}));
    return [
        await succeeds(fetch(`${origin}/answers`, {method: "POST", body})),
        await succeeds(fetch(`${origin}/export`)),
        await opens(new EventSource(`${origin}/events`)),
        await opens(new WebSocket(origin.replace("http", "ws"))),
    ];
}"""


def test_another_page_can_neither_read_nor_write_either_port(page, tcp, project, tmp_path):
    body = "\n" + json.dumps({"project": project, **answers("t a x")[0]}) + "\n"
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        for host in ("127.0.0.1", "other.test"):
            page.goto(f"http://{host}:{site.server_port}")
            for origin in (tcp.server.url, f"http://{tcp.server.address}"):
                assert page.evaluate(TRY_EVERYTHING, [origin, body]) == [False] * 4
        site.shutdown()
    assert page.goto(tcp.server.url.replace("127.0.0.1", "other.test") + "/export").status == 403
    assert tcp.client(project=project).stats()["answers"] == 0
