"""The page, driven in headless Chromium. Each test also fails on a console message or a network request."""

import pytest
from support.accelerator import build, convolution
from support.needs import needs_package, needs_program
from view.examples import AWKWARD_NAMES, block_matmul, named, network, tiled_matmul

import tenloom
from tenloom import relay, vta
from tenloom.driver.backends import Activity, Timeline
from tenloom.search.records import Outcome, Record, append_record
from tenloom.search.workloads import Workload


@pytest.fixture(scope="module")
def browser():
    needs_package("playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=needs_program("chromium"))
        yield chromium
        chromium.close()


@pytest.fixture
def show(browser, tmp_path):
    page, path, events = browser.new_page(viewport={"width": 1440, "height": 900}), tmp_path / "page.html", []
    page.set_default_timeout(120_000)
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda request: request.url.startswith(path.as_uri()) or events.append(request.url))

    def opened(subject, *, in_notebook=False, **options):
        shown = tenloom.view(subject, path, **options)
        if in_notebook:
            path.write_text(f'<meta charset="utf-8">{shown._repr_html_()}', "utf-8")
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert events == []


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def overlaps(page):
    """Pairs of nodes in one graph that cover each other."""
    return page.evaluate("""() => [...document.querySelectorAll("svg.graph")].flatMap((graph) => {
        const boxes = [...graph.querySelectorAll(".frame")].map((each) => each.getBoundingClientRect());
        const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
        return boxes.flatMap((a, at) => boxes.slice(0, at).filter((b) => meet(a, b)).map((b) => [a, b]));
    })""")


def test_keys_the_slider_and_the_list_step_through_a_schedule(show):
    page = show(tiled_matmul()[0])
    assert texts(page, ".added") == []
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#call") == 'C_local = s.cache_write(C, "local")'
    assert "C[i, j] = C.local[i, j]" in texts(page, ".added")
    assert 'tile = s.cache_write(C, "local")' in page.inner_text(".source")
    page.locator("#slider").fill("3")
    assert texts(page, ".buffers .new td") == ["C.local", "temporary", "local", "float32[4, 16]", "256 B"]
    page.keyboard.press("ArrowLeft")
    assert ".tile(" in page.inner_text("#call")
    assert texts(page, ".graph .new text:not(.note)") == ["i.outer", "j.outer", "i.inner", "j.inner"]
    page.get_by_role("listitem").filter(has_text="vectorize").click()
    page.get_by_role("tab", name="Script").click()
    page.reload()
    assert "vectorize" in page.inner_text("#call")
    page.keyboard.press("End")
    page.get_by_role("tab", name="LLVM IR").click()
    assert "tenloom_kernel_main" in page.inner_text(".listing")


@pytest.mark.parametrize("make", [lambda: tiled_matmul()[0], block_matmul], ids=["te", "tir"])
def test_every_graph_of_every_step_is_drawn_without_overlaps(show, make):
    page = show(make())
    for name in ("Schedule tree", "Axes", "Dataflow"):
        page.keyboard.press("Home")
        page.get_by_role("tab", name=name).click()
        for _ in range(int(page.get_attribute("#slider", "max"))):
            assert page.locator(".graph .node").count() >= 2
            assert overlaps(page) == []
            page.keyboard.press("ArrowRight")


def test_measured_steps_are_plotted(show):
    page = show(tiled_matmul()[0], measure=True)
    assert page.locator(".bar i").count() == 6
    page.locator(".bar").nth(4).click()
    assert "reorder" in page.inner_text("#call")


def test_a_models_table_sorts_and_leads_to_each_kernel(show):
    page = show(relay.build(network()))
    assert overlaps(page) == []
    page.get_by_role("button", name="Kernel").click()
    names = texts(page, "#kernels b")
    assert names == ["dense + add", "dense + relu", "softmax"]
    page.get_by_role("button", name="Kernel").click()
    assert texts(page, "#kernels b") == names[::-1]
    page.locator("#kernels b").first.click()
    assert page.inner_text("h1") == "softmax"
    first = page.inner_text(".listing")
    page.keyboard.press("Shift+ArrowRight")
    assert page.inner_text(".listing") != first
    page.keyboard.press("Escape")
    page.locator(".node", has_text="dense + relu").click()
    assert page.inner_text("h1") == "dense + relu"
    page.go_back()
    assert page.locator("#kernels").count() == 1


def test_names_stay_text(show):
    name = " ".join(each for each in AWKWARD_NAMES if each.isprintable())
    page = show(named(name))
    page.keyboard.press("ArrowRight")
    assert (page.title(), page.text_content("h1")) == (f"{name} \N{MIDDLE DOT} Tenloom", name)
    assert f"for {name}.inner in range(4):" in texts(page, ".added")
    page = show(relay.build(network(name)))
    assert name in texts(page, "#kernels .aside")
    assert page.locator(".kernels .body").evaluate("pane => pane.scrollWidth <= pane.clientWidth")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_the_page_works_in_a_notebooks_frame(show):
    frame = show(relay.build(network()), in_notebook=True).frame_locator("iframe")
    frame.locator("#kernels b").first.click()
    frame.get_by_role("button", name="Next step").click()
    assert frame.locator("output").inner_text().startswith("1 of ")


def test_the_theme_follows_the_system_until_it_is_switched(show):
    page = show(tiled_matmul()[0])

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.click("#theme")
    assert background() == light


def test_tuning_records_plot_the_best_time_so_far(show, tmp_path):
    for seconds in (4e-3, 5e-3, None, 2e-3, 3e-3):
        outcome = Outcome.OK if seconds else Outcome.BUILD_ERROR
        record = Record(Workload("key", "family", (1,)), "llvm", "auto", "<matmul>", outcome, {}, seconds=seconds)
        append_record(tmp_path / "tuning.jsonl", record)
    page = show(tmp_path / "tuning.jsonl")
    assert texts(page, "h2") == ["<matmul>"]
    assert texts(page, "circle.best") == ["trial 1: 4 ms", "trial 4: 2 ms"]
    assert "5 trials, 1 failed" in page.inner_text(".heading")


def test_an_accelerators_units_are_drawn_side_by_side(show):
    s, args, _ = convolution(threads=2)
    timeline = vta.simulator.timeline(*vta.programs(build(s, args)))
    page = show(s, args=args, target=vta.get_env().target)
    page.keyboard.press("End")
    assert texts(page, ".unit h2") == ["load unit", "compute unit", "store unit"]
    bars = page.locator(".lane rect")
    assert bars.count() == sum(map(len, timeline.units.values()))
    assert f"{timeline.cycles:,} cycles" in texts(page, ".units > .aside")[0]
    assert "GEMM uop=" in texts(page, '[data-kind="gemm"] title')[0]
    narrow = bars.first.bounding_box()["width"]
    page.locator("#zoom").fill("2")
    assert bars.first.bounding_box()["width"] == pytest.approx(4 * narrow, rel=0.05)
    page.get_by_role("tab", name="Instructions").click()
    assert "FINISH pop=store" in texts(page, ".listing .line")


def test_a_long_timeline_is_thinned_and_its_text_stays_text(show):
    lane = [Activity(at, at + 1, "work", "<img src=x>") for at in range(20_000)]
    page = show(Timeline(20_000, 1e6, {"<b>": lane}))
    assert texts(page, ".unit h2") == ["<b> unit"]
    assert page.locator(".lane rect").count() == 4000
    assert texts(page, ".lane title")[0] == "cycles 0 to 5\n<img src=x>, and 4 others"
