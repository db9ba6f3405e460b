"""The dashboard in Chromium."""

import http.client
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from e2e.support import builders as make
from e2e.support.background import background
from e2e.support.cluster import is_true
from e2e.support.waits import eventually

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
HOUR = {"kueue.x-k8s.io/max-exec-time-seconds": "3600"}
BROWSERS = ("chromium", "google-chrome", "google-chrome-stable", "chrome", "chromium-browser")
PATIENCE_MS = 60_000


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        path = next(filter(None, map(shutil.which, BROWSERS)), None)
        if not (path or Path(playwright.chromium.executable_path).exists()):
            subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        page = browser.new_page(viewport={"width": 1400, "height": 900}, color_scheme="light")
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        browser.close()
    assert faults == []


def test_the_dashboard(cluster, nodes, page, tmp_path):
    nodes(make.node("left", gpu=4), make.node("right", gpu=4))
    policy = {"cohortName": "all", "preemption": {"withinClusterQueue": "LowerPriority"}}
    cluster.create(
        make.queues(policy, gpu=4), make.cluster_queue("lender", spec={"cohortName": "all"}, gpu=2)
    )
    with background(cluster, tmp_path / "printed", "dashboard", "--port=0") as (process, printed):
        running = cluster.workload(cluster.create(make.job("running", pods=2, gpu=3, labels=HOUR)))
        eventually(lambda: is_true(cluster.get(running), "Admitted"))
        waiting = cluster.workload(cluster.create(make.job("waiting", gpu=2)))
        url = eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+/", printed()), seconds=60)[0]
        check_refusals(url)
        page.goto(url)
        check_overview(page)
        check_keyboard_and_links(page, waiting)
        check_markup_stays_text(page, cluster, waiting)

        cluster.create(make.priority_class("urgent", 10), make.job("urgent", gpu=4, priority="urgent"))
        expect(page.locator("#preemptions li", has_text=cluster.namespace)).to_contain_text(
            re.compile("job-running.*job-urgent")
        )

        light = page.evaluate("() => getComputedStyle(document.body).backgroundColor")
        page.get_by_role("button", name="Light / dark").click()
        expect(page.locator("body")).not_to_have_css("background-color", light)

        expect(page.locator("#status")).to_have_text("Live")
        process.kill()
        expect(page.get_by_role("alert")).to_contain_text("Connection lost")
        expect(page.locator("#tree")).to_contain_text("lender")
    assert "Traceback" not in printed()


def check_refusals(url):
    def ask(method, path, **headers):
        connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
        connection.request(method, path, headers=headers)
        with connection.getresponse() as reply:
            assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
            connection.close()
            return reply.status

    assert ask("GET", "/api/view", Host="localhost:9") == 200
    for host in ("other.example", "localhost.example", "127.0.0.1.example:80", ""):
        assert (ask("GET", "/", Host=host), ask("GET", "/api/view", Host=host)) == (403, 403)
    assert ask("GET", "/api/view", **{"Sec-Fetch-Site": "cross-site"}) == 403
    assert ask("POST", "/api/view") == 405


def check_overview(page):
    expect(page.locator("#tree li", has_text="cq")).to_contain_text(re.compile("1 waiting.*6 / 4borrows 2"))
    expect(page.locator("#work tbody tr")).to_have_text(
        re.compile(r"0.*job-waiting.*WaitingForQuota.*in (1h|5\dm)")
    )
    expect(page.locator("#nodes")).to_contain_text(
        re.compile(r"at most 1 on one node.*0 . 2 \(1 if packed\)")
    )
    expect(page.get_by_role("img", name="6 nvidia.com/gpu in use, 1 waiting")).to_be_visible()


def check_keyboard_and_links(page, waiting):
    page.get_by_role("link", name="all 2").press("Enter")
    expect(page.locator("#work tbody tr")).to_have_count(2)
    page.keyboard.press("/")
    page.keyboard.insert_text("job-wait")
    expect(page.locator("#work tbody tr")).to_have_count(1)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text(
        re.compile("Quota is held by.*job-running.*History.*Created")
    )
    page.reload()  # the address holds it all
    expect(page.get_by_role("dialog")).to_contain_text(waiting["metadata"]["name"])
    expect(page.locator("#search")).to_have_value("job-wait")


def check_markup_stays_text(page, cluster, waiting):
    about = {"kind": "Workload"} | {key: waiting["metadata"][key] for key in ("namespace", "name", "uid")}
    cluster.create(make.manifest("v1", "Event", "note", involvedObject=about, reason="Note", message=MARKUP))
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    expect(page.locator("dialog img, dialog b")).to_have_count(0)
    page.evaluate("name => { location.hash = new URLSearchParams({workload: name, queue: name}) }", MARKUP)
    expect(page.get_by_role("dialog")).to_contain_text(f"{MARKUP}It does not exist")
    expect(page.locator("main img, main b, dialog img, dialog b")).to_have_count(0)
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(re.compile("workload="))
