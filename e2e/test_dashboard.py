"""The dashboard in Chromium."""

import contextlib
import http.client
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from e2e.support import builders as make
from e2e.support.background import background
from e2e.support.cluster import is_true
from e2e.support.relay import relayed
from e2e.support.tenant import RBAC, binding, chart_rules, grant, signed_in, token_of
from e2e.support.usage_totals import usage_total
from e2e.support.waits import eventually
from sluice.api.periods import Calendar
from sluice.api.usage import PRICES
from sluice.api.visibility import GROUP as READ_API
from sluice.scheduler.quantity import millis

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
HOUR = {"kueue.x-k8s.io/max-exec-time-seconds": "3600"}
TPU = "example.com/tpu"
LONG = "a" + "-very" * 45 + "-long-name"
BROWSERS = ("chromium", "google-chrome", "google-chrome-stable", "chrome", "chromium-browser")
PATIENCE_MS = 60_000
# Well under the 25 s after which a dead watch is given up anyway, and the 30 s of a dead request.
PROMPTLY_MS = 20_000
PYTHON = re.compile(r"Errno|Error|Exception|Traceback|aiohttp|\bNone\b(?! lately)|undefined|NaN")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = next(filter(None, map(shutil.which, BROWSERS)), None)
        if not (path or Path(playwright.chromium.executable_path).exists()):
            subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1280, "height": 900}, color_scheme="light")
    page.set_default_timeout(PATIENCE_MS)
    expect.set_options(timeout=PATIENCE_MS)
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield page
    print(page.locator("body").inner_text())  # pytest shows it if the test fails
    page.close()
    assert faults == []


@contextlib.contextmanager
def dashboard(cluster, directory, *flags):
    """Gives the process, its URL and a function that returns its output."""
    with background(cluster, directory / "printed", "dashboard", "--port=0", *flags) as (process, printed):
        yield (
            process,
            eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+/", printed()), seconds=60)[0],
            printed,
        )
        assert "Traceback" not in printed()


def ask(url, path, method="GET", **headers):
    """Returns the status and the body."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        assert reply.status == 400 or "default-src 'none'" in reply.headers["Content-Security-Policy"]
        return reply.status, reply.read().decode()


def admitted(cluster, job):
    workload = cluster.workload(cluster.create(job))
    eventually(lambda: is_true(cluster.get(workload), "Admitted"))
    return workload


def test_the_dashboard(cluster, nodes, page, tmp_path):
    nodes(make.node("left", gpu=4), make.node("right", gpu=4), make.node("plain"))
    policy = {"cohortName": "all", "preemption": {"withinClusterQueue": "LowerPriority"}}
    share = {"sluice.dev/quota-share": "25%"}
    lender = make.cluster_queue("lender", spec={"cohortName": "all"}, annotations=share, gpu=0)
    cluster.create(make.queues(policy, gpu=4), lender)
    admitted(cluster, make.job("running", pods=2, gpu=3, labels=HOUR))
    waiting = cluster.workload(cluster.create(make.job("waiting", gpu=2)))
    # A ClusterQueue with the cohort's name, whose quota is held by twelve, one of which fits on no node.
    cluster.create(make.cluster_queue("all", cpu=20), make.local_queue("other", "all"))
    admitted(cluster, make.job("stuck", queue="other", cpu=9))
    cluster.create(make.workload(f"holder-{n}", queue="other") for n in range(11))
    eventually(lambda: cluster.get("ClusterQueue/all")["status"]["admittedWorkloads"], 12)
    cluster.create(make.workload(LONG, queue="other"))
    with dashboard(cluster, tmp_path) as (process, url, _):
        check_refusals(url)
        page.goto(url)
        check_overview(page)
        check_a_long_name_and_many_holders(page)
        check_a_cohort_and_a_queue_of_one_name(page)
        check_unschedulable_work(page)
        check_nodes_and_search(page, cluster.namespace)
        check_the_timeline(page, cluster)
        check_keyboard_and_links(page, waiting)
        check_markup_stays_text(page, cluster, waiting)

        cluster.create(make.priority_class("urgent", 10))
        urgent = admitted(cluster, make.job("urgent", gpu=4, priority="urgent"))
        cluster.delete("Job/urgent")
        eventually(lambda: cluster.find(urgent), None)
        page.goto(f"{url}#namespace=unasked")  # whose answers were not read while it existed
        expect(page.locator("#preemptions li", has_text=cluster.namespace)).to_contain_text(
            re.compile(f"job-running.*for {cluster.namespace}/job-urgent")
        )

        light = page.evaluate("() => getComputedStyle(document.body).backgroundColor")
        page.get_by_role("button", name="Light / dark").click()
        expect(page.locator("body")).not_to_have_css("background-color", light)

        expect(page.locator("#status")).to_have_text("Live")
        expect(page.locator("body")).not_to_contain_text(re.compile("without the read API|" + PYTHON.pattern))
        process.kill()
        expect(page.get_by_role("alert")).to_contain_text("Connection lost")
        expect(page.locator("#tree")).to_contain_text("lender")


def check_refusals(url):
    assert ask(url, "/api/view", Host="localhost:9")[0] == 200
    for host in ("other.example", "localhost.example", "127.0.0.1.example:80", ""):
        assert [ask(url, path, Host=host)[0] for path in ("/", "/api/view")] == [403, 403]
    assert ask(url, "/api/view", **{"Sec-Fetch-Site": "cross-site"})[0] == 403
    assert ask(url, "/api/view", "POST")[0] == 405
    assert ask(url, "/api/view?namespace=..")[0] == 400
    for path in ("/api/workload?key=../a,b", "/api/workload?key=default/gone", "/api/node?name=gone"):
        assert ask(url, path) == (200, "null")
    work = json.loads(ask(url, "/api/view?state=all&page=" + "9" * 5000)[1])["work"]
    assert (work["page"], len(work["rows"])) == (1, 15)


def check_overview(page):
    expect(page.locator("#tree li", has_text="lender")).to_contain_text(re.compile("25% of the nodes.*0 / 2"))
    expect(page.locator("#tree li", has_text="cq")).to_contain_text(re.compile("1 waiting.*6 / 4borrows 2"))
    expect(page.locator("#work tbody tr", has_text="job-waiting")).to_have_text(
        re.compile(r"0.*job-waiting.*WaitingForQuota.*in (1h|5\dm)")
    )
    expect(page.locator("#nodes")).to_contain_text(
        re.compile(r"at most 1 on one node.*0 . 2 \(1 if packed\)")
    )
    expect(page.get_by_role("img", name="6 nvidia.com/gpu in use, 2 waiting")).to_be_visible()


def check_a_long_name_and_many_holders(page):
    name, dialog = page.get_by_role("link", name=LONG), page.get_by_role("dialog")
    expect(name).to_be_visible()
    expect(page.get_by_role("columnheader", name="Age")).to_be_in_viewport(ratio=1)
    for scroller in ("html", "#work .scroll"):
        assert page.locator(scroller).evaluate("each => each.scrollWidth <= each.clientWidth")
    name.click()
    holders = dialog.get_by_role("link", name=re.compile("holder-|job-stuck"))
    expect(holders).to_have_count(10)
    dialog.get_by_role("link", name="and 2 more").click()
    expect(holders).to_have_count(12)
    page.keyboard.press("Escape")


def check_a_cohort_and_a_queue_of_one_name(page):
    rows, named = (
        page.locator("#work tbody tr"),
        page.locator("#tree li", has=page.get_by_text("all", exact=True)),
    )
    named.filter(has_text="cohort").get_by_role("link").click()
    expect(rows).to_have_text([re.compile("job-waiting")])
    expect(page.get_by_role("img", name="6 nvidia.com/gpu in use, 1 waiting")).to_be_visible()
    named.filter(has_not_text="cohort").get_by_role("link").click()
    expect(rows).to_have_text([re.compile(LONG)])
    expect(page.get_by_role("img", name="0 nvidia.com/gpu in use, 1 waiting")).to_be_visible()
    expect(page.locator("#tree [aria-current]")).to_have_count(1)
    page.get_by_role("link", name="clear").click()


def check_unschedulable_work(page):
    page.get_by_role("link", name="unschedulable 1").click()
    expect(page.locator("#work tbody tr")).to_have_text(
        [re.compile("job-stuck.*Unschedulable.*Insufficient cpu")]
    )
    page.locator("#work tbody a").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("What would help.*ask for at most 8 cpu"))
    page.keyboard.press("Escape")


def check_the_timeline(page, cluster):
    def reserve(name, node, hours, **spec):
        start, end = (time.time() + each * 3600 for each in hours)
        selector = {"kubernetes.io/hostname": node}
        cluster.create(make.node_reservation(name, start, end, nodeSelector=selector, leadTime="1h", **spec))

    rows = page.locator("#nodes .timeline li")
    expect(rows).to_have_count(0)
    reserve("deadline", "left", (6, 8), clusterQueues=["cq"])
    reserve("repair", "plain", (2, 4))
    expect(rows).to_have_text(
        [
            re.compile("repair.*maintenance.*starts in.*1 node: plain"),
            re.compile("deadline.*for cq.*1 node: left"),
        ]
    )
    bars = (rows.first.locator(".partial"), rows.first.locator(".closed"), rows.last.locator(".borrowed"))
    eighths = [[round(float(bar.get_attribute(n)[:-1]) * 0.08) for n in ("x", "width")] for bar in bars]
    assert eighths == [[1, 1], [2, 2], [6, 2]]
    cluster.kubectl("delete", "nodereservations", "--all")
    expect(rows).to_have_count(0)


def check_nodes_and_search(page, namespace):
    dialog = page.get_by_role("dialog")
    page.locator("#nodes").get_by_role("link", name="left").click()
    expect(dialog).to_contain_text(
        re.compile(r"Node left.*1 of 4 free.*\(Job/running\) 1 pod: 3 nvidia.com/gpu")
    )
    dialog.get_by_role("link", name="job-running").click()
    expect(dialog).to_contain_text("2 pods with 3 nvidia.com/gpu each; flavor default; on left, right")
    dialog.get_by_role("link", name="right").click()
    expect(dialog).to_contain_text("Node right")
    page.keyboard.press("Escape")

    page.get_by_role("link", name="waiting 2").click()
    for words, found in (("job/running", "job-running"), (f"{namespace}/stuck", "job-stuck")):
        page.locator("#search").fill(words)
        expect(page.locator("#work tbody tr")).to_have_text([re.compile(found)])
    page.locator("#search").fill("node/plai")  # It has no GPU, so it is not on the map.
    page.locator("#work").get_by_role("link", name="plain").click()
    expect(dialog).to_contain_text(re.compile("Node plain.*No queued work runs on it"))
    page.keyboard.press("Escape")
    page.locator("#search").fill("")


def check_keyboard_and_links(page, waiting):
    page.get_by_role("link", name="all 15").press("Enter")
    expect(page.locator("#work tbody tr")).to_have_count(15)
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


def test_a_tenant_through_changing_rights_outages_and_an_expired_token(cluster, page, tmp_path):
    namespace, rules = cluster.namespace, chart_rules("sluice-viewer")
    cluster.create(make.queues(cpu=1), make.manifest("v1", "ServiceAccount", "tenant"))
    grant(
        cluster, "tenant", "without-read-api", [rule for rule in rules if READ_API not in rule["apiGroups"]]
    )
    admitted(cluster, make.job("first"))
    with (
        signed_in(cluster, "tenant", tmp_path) as tenant,
        relayed(tenant.api.kubeconfig) as relay,
        dashboard(tenant, tmp_path, f"--namespace={namespace}") as (_, url, _),
    ):
        page.goto(f"{url}#state=all")
        status, dialog, source = page.locator("#status"), page.get_by_role("dialog"), page.locator("#server")
        expect(page.locator("#work")).to_contain_text("job-first")
        expect(source).to_contain_text("without the read API")
        expect(page.locator("#note")).to_contain_text(f"This is the work of namespace {namespace}.")
        expect(page.locator("#tree")).to_contain_text("You may not list ClusterQueues")
        expect(page.locator("#usage")).to_contain_text("Usage cannot be shown")
        expect(page.locator("#nodes")).to_contain_text("You may not list nodes")
        page.get_by_role("link", name="Usage").click()
        expect(page.locator("#hours")).to_contain_text("You may not list UsageTotals")
        expect(page.locator("#budgets")).to_contain_text("You may not list Budgets")
        page.go_back()

        expired = replace_token(cluster, tenant.api.kubeconfig)
        relay.drop()
        cluster.create(make.job("second"))
        expect(page.locator("#work")).to_contain_text("job-second", timeout=PROMPTLY_MS)

        grant_everywhere(cluster, "tenant", "clusterqueues")
        expect(page.locator("#tree")).to_contain_text(re.compile("cq.*1 / 1"))
        grant(cluster, "tenant", "read-api", [rule for rule in rules if READ_API in rule["apiGroups"]])
        expect(source).not_to_contain_text("without the read API")
        page.get_by_role("link", name="job-second").click()
        expect(dialog).to_contain_text("0 ahead of it")
        expect(status).to_have_text("Live")

        relay.hung = True
        relay.drop()
        expect(dialog).to_contain_text("Connection lost: the API server does not answer", timeout=PROMPTLY_MS)
        page.reload()
        expect(dialog).to_contain_text(
            re.compile("Connection lost.*0 ahead of it", re.DOTALL), timeout=PROMPTLY_MS
        )
        expect(page.locator("#work")).to_contain_text("job-first")
        expect(status).to_have_text("Offline")
        expect(page.locator("body")).not_to_contain_text(PYTHON)

        eventually(lambda: cluster.kubectl("auth", "whoami", f"--token={expired}", check=False).returncode)
        cluster.delete("Job/first")
        relay.hung = False
        expect(dialog).to_contain_text("; flavor default")
        expect(status).to_have_text("Live")


def replace_token(cluster, kubeconfig):
    """Returns the old one, which dies with its ServiceAccount once the API server's cache has forgotten it."""
    cluster.delete("ServiceAccount/tenant")
    cluster.create(make.manifest("v1", "ServiceAccount", "tenant"))
    config = yaml.safe_load(kubeconfig.read_text())
    user = config["users"][0]["user"]
    old, user["token"] = user["token"], token_of(cluster, "tenant")
    kubeconfig.write_text(json.dumps(config))
    return old


def grant_everywhere(cluster, account, resource):
    rules = [{"apiGroups": ["kueue.x-k8s.io"], "resources": [resource], "verbs": ["list", "watch"]}]
    bound = binding(account, "ClusterRole", cluster.namespace) | {"kind": "ClusterRoleBinding"}
    bound["subjects"][0]["namespace"] = cluster.namespace
    cluster.create(make.manifest(f"{RBAC}/v1", "ClusterRole", cluster.namespace, rules=rules), bound)


def test_behind_a_proxy_each_viewer_sees_what_their_own_token_shows(cluster, page, tmp_path):
    mine, theirs = cluster.namespace, cluster.create_namespace()
    cluster.create(make.queues(cpu=1), make.local_queue(namespace=theirs))
    cluster.create(make.manifest("v1", "ServiceAccount", "tenant"))
    grant(cluster, "tenant", "viewer", chart_rules("sluice-viewer"))
    secret = admitted(cluster, make.job("secret", namespace=theirs))
    cluster.workload(cluster.create(make.job("mine")))
    month = store_usage(cluster, theirs)
    [admin], tenant = yaml.safe_load(cluster.api.kubeconfig.read_text())["users"], token_of(cluster, "tenant")
    admin = admin["user"]["token"]
    paths = [f"/api/view?state=all&namespace={name}" for name in (mine, theirs)]
    paths += [f"/api/workload?key={theirs}/{secret['metadata']['name']}&namespace={mine}"]
    paths += [f"/api/node?name=roomy&namespace={mine}"]

    # Its kubeconfig is an administrator's, and must lend it nothing.
    with dashboard(cluster, tmp_path, "--viewer-tokens") as (process, url, printed):
        for path in paths:
            assert "job-secret" in ask(url, path, Authorization=f"Bearer {admin}", Host="sluice.example")[1]
            status, body = ask(url, path, Authorization=f"Bearer {tenant}")
            assert (status, "job-secret" in body) == (200, False)
            for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": f"Basic {admin}"}):
                status, body = ask(url, path, **headers)
                assert (status, [*json.loads(body)]) == (401, ["problem"])
        assert ask(url, "/api/view", Authorization=f"Bearer {tenant}\0")[0] == 400
        assert ask(url, "/healthz")[0] == 200

        page.set_extra_http_headers({"Authorization": f"Bearer {admin}"})
        check_the_usage_page(page, url, month)
        page.goto("about:blank")

        page.set_extra_http_headers({"X-Forwarded-Access-Token": tenant, "Authorization": "Basic dTo="})
        page.goto(url)
        expect(page.locator("#note")).to_contain_text("Type your namespace")
        page.get_by_label("Namespace").fill(mine)
        page.keyboard.press("Enter")
        expect(page.locator("#tree")).to_contain_text(
            re.compile(f"only the ones behind namespace {mine}.*cq")
        )
        page.locator("#usage").get_by_role("link", name="cpu").click()
        expect(page.get_by_role("img", name="1 cpu in use, 1 waiting")).to_be_visible()
        expect(page.locator("#nodes")).to_contain_text(re.compile("999 cpu free.*only their totals"))
        check_a_tenants_usage(page, url, month, mine, theirs)
        page.goto(url)  # The browser remembers the namespace.
        page.get_by_role("link", name="job-mine").click()
        expect(page.get_by_role("dialog")).to_contain_text("1 workload of other namespaces")
        expect(page.locator("body")).not_to_contain_text(re.compile(f"secret|{theirs}|without the read API"))

        check_a_hidden_tab_asks_nothing(page)
        page.set_extra_http_headers({"Authorization": "Bearer expired"})
        set_hidden(page, False)
        expect(page.locator("#status")).to_have_text("Signed out")
        expect(page.locator("main")).to_have_text(["", ""])
        expect(page.get_by_role("dialog")).not_to_contain_text("other namespaces")

        process.terminate()
        assert process.wait(30) == 0
        assert not [token for token in (admin, tenant) if token[:20] in printed()]


def store_usage(cluster, theirs):
    """Adds a day of last month, for a resource that no other test uses, and three budgets. Returns that month."""
    calendar = Calendar()
    moment = calendar.month(millis(time.time()), back=1).middle
    hours = {("cq", cluster.namespace, MARKUP): 300, ("secret-queue", theirs, "secret-user"): 1200}
    cluster.create(make.flavor("priced", annotations={PRICES: f"{TPU}=2"}))
    cluster.create(usage_total(moment, {(*key, "priced", TPU): n for key, n in hours.items()}))
    cluster.create(
        make.budget("ours", spec={"namespace": cluster.namespace}, cpu="40h"),
        make.budget("secret-spent", spec={"namespace": theirs, "whenExhausted": "Deprioritize"}, cpu="0s"),
        make.budget("secret-running", spec={"namespace": theirs, "period": "Once"}, cpu="10h"),
    )
    eventually(lambda: is_true(cluster.get("Budget/secret-spent"), "Exhausted"))
    eventually(lambda: cluster.get("Budget/secret-running").get("status"))
    return f"{calendar.local(moment):%Y-%m}"


def check_the_usage_page(page, url, month):
    plot, budgets = page.locator("#hours"), page.locator("#budgets li")
    page.goto(url)
    page.get_by_role("link", name="Usage").click()
    expect(budgets).to_have_text(
        [
            re.compile("secret-spent.*Exhausted: new work goes last"),
            re.compile("secret-running.*of 10 core-hours of cpu left.*it runs out on.*never renews"),
            re.compile("ours.*40 of 40 core-hours of cpu left.*It renews on"),
        ]
    )
    plot.get_by_role("link", name="12 months").click()
    plot.get_by_role("link", name=TPU).click()
    expect(plot).to_contain_text(f"1,500 hours of {TPU}, costing 3,000")
    plot.locator("svg text", has_text=month).click()
    expect(plot.locator(".chart rect")).to_have_text(
        [re.compile(f"{month}-.., cq: 300 hours"), re.compile(f"{month}-.., secret-queue: 1,200 hours")]
    )
    lower, upper = (each.bounding_box() for each in plot.locator(".chart rect").all())
    assert (upper["y"] + upper["height"], upper["height"]) == pytest.approx(
        (lower["y"], 4 * lower["height"]), abs=1
    )
    expect(page.locator("#users tbody td:first-child")).to_have_text(["secret-user", MARKUP])
    plot.get_by_role("link", name="by user").click()
    expect(plot.locator(".legend")).to_contain_text(MARKUP)
    expect(page.locator("main img, main b")).to_have_count(0)
    page.get_by_label("Search budgets").fill("ours")
    expect(budgets).to_have_count(1)
    assert page.locator("html").evaluate("each => each.scrollWidth <= each.clientWidth")
    expect(page.locator("body")).not_to_contain_text(PYTHON)


def check_a_tenants_usage(page, url, month, mine, theirs):
    page.goto(f"{url}#view=usage&period={month}&resource={TPU}")
    expect(page.locator("#hours")).to_contain_text(re.compile(f"300 hours.*usage of namespace {mine} only"))
    expect(page.locator("#budgets")).to_contain_text(re.compile(f"your work in namespace {mine}.*ours"))
    expect(page.locator("body")).not_to_contain_text(re.compile(f"secret|{theirs}"))


def set_hidden(page, hidden):
    page.evaluate(
        """value => {
            Object.defineProperty(document, "hidden", { value, configurable: true });
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        hidden,
    )


def check_a_hidden_tab_asks_nothing(page):
    page.clock.install()
    with page.expect_response(re.compile("api/view")):
        page.reload()
    expect(page.locator("#status")).to_have_text("Live")
    set_hidden(page, True)
    page.evaluate(
        "() => { const real = fetch; window.asked = 0; fetch = (...all) => (asked++, real(...all)) }"
    )
    page.clock.run_for(60_000)
    assert page.evaluate("() => asked") == 0
    expect(page.locator("#status")).to_have_text("Delayed")
