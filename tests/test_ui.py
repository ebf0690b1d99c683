"""`latentmill ui`, driven in Chromium. Screenshots go to build/screenshots."""

import shutil
import socket

import dagster as dg
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from latentmill.rows import shard_of
from tests.compose import free_port
from tests.conftest import ROOT
from tests.project import LATENTMILL, wait_until

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def address(project):
    port = int(free_port())
    project.set["shards_per_run"] = 1
    project.save()
    (project.folder / "encoders.py").write_text("raise SystemExit('hidden')")
    as_a_background_job = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
    server = psutil.Popen([*as_a_background_job, LATENTMILL, "ui", "--port", str(port)], cwd=project.folder)
    try:
        wait_until(lambda: listens(port), 120)
        family = [server, *server.children(recursive=True)]
        sockets = [each for process in family for each in process.net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait(60)


@pytest.fixture
def page(address):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "this test needs chromium on the PATH"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(base_url=address, viewport={"width": 1280, "height": 900})
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        yield page
        screenshot(page, "last")


def screenshot(page, name):
    page.screenshot(path=ROOT / f"build/screenshots/{name}.png", animations="disabled")


@pytest.mark.slow
def test_a_backfill_from_the_ui_encodes_a_set_and_shows_what_it_did(project, page):
    good, lost = (next(id for id in "abcdefgh" if shard_of(id, 2) == shard) for shard in (1, 0))
    project.list(good, {"id": lost, "target": "missing.mp4"})

    page.goto("/assets/walks/enc")
    page.get_by_role("button", name="Materialize").first.click()
    page.get_by_role("dialog").get_by_role("button", name="All", exact=True).click()
    page.get_by_role("button", name="Launch backfill").click()
    with dg.DagsterInstance.from_config(str(project.folder / ".latentmill")) as instance:
        [backfill] = wait_until(lambda: [each for each in instance.get_backfills() if each.backfill_end_timestamp], 240)
        assert backfill.status.value == "COMPLETED_SUCCESS" and len(instance.get_runs()) == 2
    assert project.open().ids == [good]

    page.goto("/asset-groups")
    expect(page.get_by_text("100% filled")).to_be_visible()
    expect(page.get_by_text("/ 2 Passed")).to_be_visible()
    screenshot(page, "graph")

    page.goto("/assets/walks/enc?view=partitions&partition=001-of-002")
    expect(page.get_by_role("row").filter(has_text="contract")).to_contain_text(project.open().contract.id)
    screenshot(page, "partition")
    page.get_by_text("Show Markdown").click()
    sheet = page.get_by_alt_text("what the encoder saw")
    expect(sheet).to_have_js_property("naturalHeight", 96)
    screenshot(page, "contact-sheet")

    page.goto("/assets/walks/enc?view=checks&checkDetail=all_shards")
    expect(page.get_by_text("there is no file 'missing.mp4'")).to_be_visible()
    screenshot(page, "failed-check")


def test_a_port_in_use_is_one_clear_message(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = project.command("ui", "--port", str(taken.getsockname()[1]))
    assert result.returncode == 2 and "Address already in use); try another --port" in result.stderr
