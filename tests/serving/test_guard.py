"""The token, and the keys that a browser keeps in its place."""

import http.server
import threading

import pytest
from selenium.webdriver.support.ui import WebDriverWait
from served import serving
from videos import write_scenes

import vmrjax

TOKEN = "a-token-of-some-length"


@pytest.fixture
def client(tmp_path, tiny_encoder):
    write_scenes(tmp_path / "videos" / "a.webm", [("red", 4)])
    vmrjax.extract(tmp_path / "videos", tmp_path / "library", encoder=str(tiny_encoder))
    with serving(tmp_path / "library", tiny_encoder, token=TOKEN, names=["archive.example"]) as started:
        yield started


def test_data_needs_the_token_or_a_key_and_the_key_of_media_opens_nothing_else(client):
    def status(path, bearer=""):
        return client.get(path, headers={"Authorization": f"Bearer {bearer}".strip()}).status_code

    moved = client.get(f"/?query=red&token={TOKEN}", allow_redirects=False)
    address, _, keys = moved.headers["Location"].partition("#keys=")
    assert (address, "Set-Cookie" in moved.headers, TOKEN in keys) == ("/?query=red", False, False)
    page_key, media_key = keys.split(".")
    videos = client.get("/api/videos", headers={"Authorization": f"Bearer {TOKEN}", "Host": "archive.example"})
    media = f"/media/{videos.json()['videos'][0]['id']}"
    allowed = [("/",), ("/app.js",), ("/api/status", page_key), (media, TOKEN), (f"{media}?key={media_key}",)]
    assert [status(*one) for one in allowed] == [200] * len(allowed)
    refused = [("/api/status",), (media,), ("/?token=wrong",), (f"/?token={page_key}",), (f"{media}?key=wrong",)]
    refused += [("/api/status", media_key), (f"/api/status?key={media_key}",)]
    assert [status(*one) for one in refused] == [401] * len(refused)


@pytest.mark.slow
def test_the_page_works_with_a_token_and_another_port_gets_nothing(browser, client):
    received = []

    class Neighbour(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(self.headers["Cookie"])
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<p>Another program")

    def until(condition):
        code = f"const $ = (selector) => document.querySelector(selector); return {condition}"
        WebDriverWait(browser, 600, 0.03).until(lambda _: browser.execute_script(code))

    browser.get(client.address)
    until("document.body.textContent.includes('needs the token')")
    browser.get(f"{client.address}/?query=red&token={TOKEN}")
    until("$('.card img')?.naturalWidth")
    assert browser.current_url == f"{client.address}/?query=red"
    browser.refresh()
    until("$('.card > button') && ($('.card > button').click() ?? true)")
    until("$('video').videoWidth && $('video').src.includes('/media/')")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        threading.Thread(target=neighbour.serve_forever, daemon=True).start()
        browser.get(f"http://127.0.0.1:{neighbour.server_port}/")
        neighbour.shutdown()
    assert (set(received), browser.execute_script("return localStorage.length")) == ({None}, 0)
