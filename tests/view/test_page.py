"""The page, driven in headless Chromium. Each test also fails on a console message or a network request."""

import re

import numpy as np
import pytest
from support.accelerator import build, convolution
from support.needs import needs_package, needs_program
from view.examples import (
    AWKWARD_NAMES,
    block_matmul,
    illegal_half_way,
    matmul,
    named,
    network,
    tiled_matmul,
    with_a_variant,
    with_control_flow,
    write_search,
)

import tenloom
from tenloom import relay, te, vta
from tenloom.driver.backends import Activity, Timeline
from tenloom.view import Page
from tenloom.view.content import Time

pytestmark = pytest.mark.slow

# Otherwise Chromium calls its own services.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
NOTEBOOK, LAPTOP = {"width": 960, "height": 680}, {"width": 1280, "height": 720}


@pytest.fixture(scope="module")
def browser():
    needs_package("playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=needs_program("chromium"), args=OFFLINE)
        yield chromium
        chromium.close()


@pytest.fixture(scope="module")
def model_page():
    return tenloom.view(relay.build(network()))


@pytest.fixture(scope="module")
def flow_page():
    return tenloom.view(with_control_flow("<img src=x>"), inputs={"n": np.array(3), "<img src=x>": np.array(True)})


@pytest.fixture
def show(browser, tmp_path):
    page, path, events = browser.new_page(viewport={"width": 1440, "height": 900}), tmp_path / "page.html", []
    page.set_default_timeout(120_000)
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda request: request.url.startswith(path.as_uri()) or events.append(request.url))

    def opened(subject, *, in_notebook=False, address="", size=None, **options):
        shown = subject if isinstance(subject, Page) else tenloom.view(subject, **options)
        shown.save(path)
        if in_notebook:
            path.write_text(f'<meta charset="utf-8">{shown._repr_html_()}', "utf-8")
        if size:
            page.set_viewport_size(size)
        page.goto("about:blank")
        page.goto(path.as_uri() + address)
        return page

    yield opened
    page.close()
    assert events == []


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def is_whole(page, selector):
    """Whether there are such elements, and no edge of each is outside the window or anything that clips it."""
    return page.locator(selector).evaluate_all("""(all) => all.length > 0 && all.every((each) => {
        const box = each.getBoundingClientRect();
        for (let outer = each.parentElement; outer; outer = outer.parentElement) {
            const frame = outer.getBoundingClientRect();
            const clips = outer === document.body || getComputedStyle(outer).overflow !== "visible";
            const beyond = [frame.top - box.top, box.bottom - frame.bottom, frame.x - box.x, box.right - frame.right];
            if (clips && Math.max(...beyond) > 1) return false;
        }
        return box.height > 0 && each.scrollWidth <= each.clientWidth + 1;
    })""")


def position(page, selector):
    return page.locator(selector).evaluate("pane => pane.scrollTop")


def scroll(page, selector, top):
    page.locator(selector).evaluate(
        "(pane, top) => new Promise((done) => { pane.onscrollend = () => done(); pane.scrollTop = top; })", top
    )
    assert position(page, selector) == top


def selected_tabs(page):
    return texts(page, '[role="tab"][aria-selected="true"]')


def background(page):
    return page.evaluate("getComputedStyle(document.body).backgroundColor")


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


def test_a_models_table_sorts_and_leads_to_each_kernel(show, model_page):
    page = show(model_page)
    assert overlaps(page) == []
    page.get_by_role("button", name="Kernel").click()
    names = texts(page, "#kernels b")
    assert names == ["dense + add", "dense + relu", "softmax"]
    page.get_by_role("button", name="Kernel").click()
    assert texts(page, "#kernels b") == names[::-1]
    page.locator("#kernels b").first.click()
    assert page.inner_text("h1") == "#3 softmax"
    first = page.inner_text(".listing")
    page.keyboard.press("Shift+ArrowRight")
    assert page.inner_text(".listing") != first
    page.keyboard.press("Escape")
    page.locator(".node", has_text="dense + relu").click()
    assert page.inner_text("h1") == "#1 dense + relu"
    page.go_back()
    assert page.wait_for_selector("#kernels").is_visible()


def test_names_stay_text(show):
    name = " ".join(each for each in AWKWARD_NAMES if each.isprintable())
    page = show(named(name))
    page.keyboard.press("ArrowRight")
    assert (page.title(), page.text_content("h1")) == (f"{name} \N{MIDDLE DOT} Tenloom", name)
    assert f"for {name}.inner in range(4):" in texts(page, ".added")
    page = show(relay.build(network(name)))
    assert f"float32[1, 512]{name}" in texts(page, "#kernels .aside")
    assert page.locator(".kernels .body").evaluate("pane => pane.scrollWidth <= pane.clientWidth")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_the_page_works_in_a_notebooks_frame(show, model_page):
    frame = show(model_page, in_notebook=True).frame_locator("iframe")
    frame.locator("#kernels b").first.click()
    frame.get_by_role("button", name="Next step").click()
    assert frame.locator("output").inner_text().startswith("1 of ")


def test_the_theme_follows_the_system_until_it_is_switched(show):
    page = show(tiled_matmul()[0])
    light = background(page)
    page.emulate_media(color_scheme="dark")
    assert background(page) != light
    page.click("#theme")
    assert background(page) == light


def test_a_reload_keeps_the_tabs_the_order_the_theme_and_the_scroll_position(show, model_page):
    page = show(model_page, size=NOTEBOOK)
    light = background(page)
    page.get_by_role("tab", name="Roofline").click()
    page.get_by_role("button", name="Kernel").click()
    page.get_by_role("button", name="Kernel").click()
    page.locator("#kernels b", has_text="relu").click()
    page.get_by_role("tab", name="Script").click()
    page.get_by_role("tab", name="Axes").click()
    page.click("#theme")
    page.reload()
    assert (selected_tabs(page), background(page) != light) == (["Script", "Axes"], True)
    page.keyboard.press("End")
    page.get_by_role("tab", name="LLVM IR").click()
    scroll(page, ".body", 200)
    page.reload()
    assert (selected_tabs(page), position(page, ".body")) == (["LLVM IR"], 200)
    page.go_back()  # That entry is older than the theme.
    page.wait_for_selector("#kernels")
    page.reload()
    assert (selected_tabs(page), background(page) != light) == (["Roofline"], True)
    assert texts(page, "#kernels b") == ["softmax", "dense + relu", "dense + add"]


@pytest.mark.parametrize("leave", [lambda page: page.keyboard.press("Escape"), lambda page: page.go_back()])
def test_returning_to_the_model_keeps_its_scroll_positions(show, flow_page, leave):
    page, panes = show(flow_page, size={"width": 960, "height": 330}), [".kernels .body", "[data-panel] .body"]
    for pane in panes:
        scroll(page, pane, 90)
    page.locator("#kernels tbody tr").nth(3).dispatch_event("click")
    assert page.locator("#steps").count() == 1
    leave(page)
    page.wait_for_selector("#kernels")
    assert [position(page, pane) for pane in panes] == [90, 90]


def test_up_and_down_scroll_and_each_code_tab_keeps_its_own_position(show):
    page = show(tiled_matmul()[0], address="#step=6&code=LLVM+IR", size=NOTEBOOK)
    for key in ("PageDown", "ArrowDown", "ArrowDown", "ArrowUp"):
        page.keyboard.press(key)
    first = position(page, ".body")
    assert (first, page.inner_text("output")) == (page.locator(".body").evaluate("pane => pane.clientHeight"), "code")
    page.get_by_role("tab", name="Assembly").click()
    assert position(page, ".body") == 0
    page.keyboard.press("ArrowDown")
    page.get_by_role("tab", name="LLVM IR").click()
    assert position(page, ".body") == first
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowRight")
    assert position(page, ".body") == first
    page.get_by_role("tab", name="Assembly").click()
    assert position(page, ".body") == 40


def test_an_address_that_the_page_does_not_have_shows_the_model_and_says_so(show, model_page):
    for name, value in [("kernel", x) for x in ("4", "length", "-1", "1.5", "<b>")] + [("variant", "1")]:
        page = show(model_page, address=f"#{name}={value}&sort=constructor&diagram=toString&theme=x&step=x")
        assert f'{name} "{value}"' in page.inner_text(".warning")
        assert (len(texts(page, "#kernels b")), selected_tabs(page)) == (3, ["Fused graph"])
    page.evaluate("location.hash = 'kernel=3&step=1&listing=Script'")
    page.wait_for_selector("#steps")
    assert (page.inner_text("h1"), selected_tabs(page)[0]) == ("#3 softmax", "Script")


def with_times(schedule, *times):
    content = tenloom.view(schedule)._content
    (history,) = content.histories
    steps = [
        step._replace(time=Time(seconds, step.problem)) for step, seconds in zip(history.steps, times, strict=True)
    ]
    return Page(content._replace(histories=(history._replace(steps=tuple(steps)),)))


def test_a_gain_after_untimed_steps_is_credited_to_them_all(show):
    page, credits = show(with_times(illegal_half_way(), 8e-3, 4e-3, None, None, 1e-3)), []
    for _ in range(4):
        page.keyboard.press("ArrowRight")
        credits += texts(page, ".badge.faster")
    times = "\N{MULTIPLICATION SIGN}"
    assert credits == [f"2{times} faster", *[f"steps 2 to 4 together: 4{times} faster"] * 3]


def test_the_call_and_an_illegal_steps_reason_are_in_sight_in_a_notebook(show):
    page = show(with_times(illegal_half_way(), 8e-3, 4e-3, None, None, 1e-3), address="#step=2", size=NOTEBOOK)
    line = page.inner_text(".place")
    assert page.inner_text(".warning b") == f"At step 2 ({line}), the schedule cannot be lowered."
    page.keyboard.press("ArrowRight")
    page.keyboard.press("PageDown")
    assert page.inner_text(".warning b") == f"Since step 2 ({line}), the schedule cannot be lowered."
    assert line in page.inner_text(".warning pre")
    assert is_whole(page, "#call, .source, .warning, .panel")
    page.keyboard.press("ArrowRight")
    assert is_whole(page, "#call, .source, .badge, .panel, .buffers .figure")
    assert page.locator('[data-panel="listing"]').bounding_box()["height"] > 300


def test_the_reason_stays_in_sight_when_the_change_is_far_down(show):
    tensor = matmul()[2]
    for _ in range(20):
        tensor = -tensor
    k = te.reduce_axis((0, 64), "k")
    sums = te.compute((48,), lambda i: te.sum(tensor[i, k], axis=k), name="sums")
    s = te.create_schedule(sums.op)
    s[sums].reduce_in_lanes(s[sums].split(k, 8)[0])
    page = show(s, address="#step=2", size=NOTEBOOK)
    assert position(page, '[data-panel="listing"] .body') > 0
    assert is_whole(page, ".warning, .added")


@pytest.mark.parametrize("size", [LAPTOP, NOTEBOOK], ids=["1280", "960"])
def test_kernels_names_are_not_cut(show, model_page, size):
    overview = model_page._content.overview
    start, layer = "conv2d + add + multiply + add + clip + multiply + add + ", "/model/encoder/layers.11/attention" * 2
    usages = [x._replace(name=start + x.name, layers=(layer + x.name,)) for x in overview.usages]
    page = show(Page(model_page._content._replace(overview=overview._replace(usages=tuple(usages)))), size=size)
    assert is_whole(page, "#kernels td, #kernels th, [role=tab]")


def test_branches_and_loops_are_drawn_and_listed(show, flow_page):
    page = show(flow_page)
    assert overlaps(page) == []
    assert texts(page, ".node.control .heading text:not(.note)") == ["loop 1", "branch 1"]
    assert page.locator(".edge.back").count() > 0
    assert "not run" in page.locator("#kernels tr", has=page.get_by_text("exp", exact=True)).inner_text()
    page.get_by_role("tab", name="Program").click()
    assert "if <img src=x>:" in texts(page, ".line")
    assert page.locator("img").count() == 0
    page.locator(".line", has_text="matmul_tanh").click()
    assert page.inner_text("h1").endswith("matmul + tanh")


def test_each_kernel_lies_in_the_roofline_plot_and_leads_to_its_steps(show, model_page):
    page = show(model_page, address="#diagram=Roofline", size=NOTEBOOK)
    assert is_whole(page, ".roofline .plot, .roofline .caption")
    plot = page.locator(".roofline .plot").bounding_box()
    for box in (each.bounding_box() for each in page.locator(".roofline circle").all()):
        assert 0 < box["x"] + box["width"] / 2 - plot["x"] < plot["width"]
        assert 0 < box["y"] + box["height"] / 2 - plot["y"] < plot["height"]
    assert re.fullmatch(r"float32 [\d.]+", *texts(page, ".roof"))
    assert page.locator("#kernels .bound").count() == page.locator(".roofline circle").count() == 3
    page.locator('.roofline [data-kernel="2"]').press("Enter")
    assert page.inner_text("h1") == "#3 softmax"


def test_each_variant_has_its_own_kernels(show):
    page = show(with_a_variant())
    assert [each.split(":")[0] for each in texts(page, "#build option")] == ["Main build", "Variant 1"]
    assert "float32[m, 3]" in texts(page, ".node.input text")
    page.locator("#build").select_option(index=1)
    assert "float32[1, 3]" in texts(page, ".node.input text")
    page.locator("#kernels b").click()
    page.reload()
    assert "Variant 1" in page.inner_text("#facts")
    page.keyboard.press("Escape")
    assert page.input_value("#build").startswith("Variant 1")


def test_the_tuning_page_marks_the_winner_and_not_the_luckiest_trial(show, tmp_path):
    path = write_search(tmp_path / "tuning.jsonl", [4e-3, 5e-3, None, 2e-3, 3e-3], (4, 3.2e-3), "<img src=x>")
    page = show(write_search(path, [1e-3, 0.94e-3], (0, 1e-3)), size=NOTEBOOK)
    assert texts(page, "h2") == ["<img src=x>", "matmul"]
    assert texts(page, ".verdict") == [
        "Trial 5 wins: 1.25 times as fast as the default",
        "The default is the fastest, and was kept",
    ]
    assert texts(page, ".tuned dd") == ["4 ms", "3.2 ms", "<img src=x>.tile=4", "5 (1 build-error)"]
    assert texts(page, "circle.winner") == ["trial 5: 3 ms\n<img src=x>.tile=4", "trial 1: 1 ms\nthe default"]
    assert "build-error: <img src=x> is broken" in page.text_content(".failure")
    assert is_whole(page, ".verdict, dd")
    assert page.locator("img").count() == 0


def test_records_that_are_empty_or_all_failed_say_so(show, tmp_path):
    (path := tmp_path / "tuning.jsonl").touch()
    assert "no tuning records" in show(path).inner_text("main")
    assert "No trial can be used" in show(write_search(path, [None, None])).inner_text(".verdict")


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
