"""The page in a real browser."""

import pytest

from report.browser import Browser
from report.samples import lose_the_optimizer, report_of, write_check
from unscathed.harness.report import charts
from unscathed.harness.results import straggler_check as stragglers
from unscathed.profiler.findings import Analysis, RankTimes, Straggler

# For HTML, for plotly.js's own markup and for its templates. Nothing here leads out of the page.
MARKUP = "<a href='#x'>a</a><b>&lt;%{x}"
SCRIPT = '</script><!--<img src=x onerror="window.struck=1">'
HOSTILE = f"{MARKUP}{SCRIPT}\ud800\u202e\0"
SPELT_OUT = f"{MARKUP}{SCRIPT}\\ud800\\u202e\\x00"

_COLOURS = """(async () => {
  const image = new Image();
  image.src = document.querySelector("#%s .hm image").getAttribute("href");
  await image.decode();
  const context = new OffscreenCanvas(image.width, image.height).getContext("2d");
  context.drawImage(image, 0, 0);
  const pixels = new Uint32Array(context.getImageData(0, 0, image.width, image.height).data.buffer);
  return [...new Set(pixels)];
})()"""
# Hovers over the first point of each trace, and over the first square of each row of a heat map.
_TIPS = """[...document.querySelectorAll("section:not(#curves) .chart")].flatMap((chart) =>
  chart.data.flatMap((trace, curveNumber) => {
    const middle = (row) => (trace.y ? (trace.y[row] + trace.y[row + 1]) / 2 : row);
    const squares = trace.z?.map((_, row) => ({ xval: 0, yval: middle(row) }));
    return (squares ?? [[{ curveNumber, pointNumber: 0 }]]).map((where) => {
      Plotly.Fx.hover(chart, where);
      const tip = chart.querySelector(".hovertext");
      const text = tip?.querySelector("a") ? "A LINK" : (tip?.textContent ?? "");
      Plotly.Fx.unhover(chart);
      return text;
    });
  }))"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


def colours_in(browser, section):
    pixels = browser.evaluate(_COLOURS % section)
    return {"#" + pixel.to_bytes(4, "little")[:3].hex() for pixel in pixels}


def assert_is_quiet_and_inert(browser, path):
    assert browser.errors() == []
    assert browser.requests() == [path.as_uri()]
    assert browser.texts("a[href], a[*|href], img, iframe") == []
    assert browser.evaluate("window.struck") is None
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")


def name_a_straggler(monkeypatch, stage, shard):
    ranks = [RankTimes(c, r, f"{shard}{r}", {stage: 1.0 + c}) for c in (0, 1) for r in (0, 1)]
    slow = Straggler(1, 0, stage, 2.0, "compute", 0.5, 0, 3)
    monkeypatch.setattr(stragglers, "analyse_run", lambda _: Analysis((slow,), ranks, 4, None))


def test_every_chart_of_a_failure_is_drawn(browser, run, monkeypatch):
    name_a_straggler(monkeypatch, "backward", "pp")
    browser.open(path := report_of(lose_the_optimizer(run).write()))
    assert browser.evaluate("document.body.innerText").startswith("FAIL demo dp2_pp2\n")
    assert len(browser.texts("#timeline .barlayer .point")) == 12
    assert len(browser.texts("#timeline .scatterlayer .point")) == 7
    assert len(browser.texts("#curves .scatterlayer .js-line")) == 2
    assert {charts.RED, charts.PALE_GREEN} <= colours_in(browser, "map")
    assert charts.AMBER not in colours_in(browser, "map")
    assert browser.texts("#map .annotation-text") == ["First: step 3w/exp_avg"]
    assert browser.texts("#stages .heatmap-label") == ["1,000", "2,000"] * 2
    assert_is_quiet_and_inert(browser, path)
    # The policy lets no other script run.
    browser.evaluate("""document.body.append(
      Object.assign(document.createElement("script"), { textContent: "window.struck = 1" }))""")
    assert browser.evaluate("window.struck") is None


def test_the_verdict_and_its_cause_need_no_javascript(browser, run):
    browser.open(report_of(lose_the_optimizer(run).write()), javascript=False)
    lines = browser.evaluate("document.body.innerText").splitlines()
    assert list(filter(None, lines))[:3] == [
        "FAIL demo dp2_pp2",
        "First divergence: step 3, cell 1 rank 0, right after its heal from cell 0",
        "optimizer w/exp_avg is all zeros",
    ]
    assert browser.texts("svg") == []


def test_hostile_text_in_a_run_stays_text(browser, run, monkeypatch):
    name_a_straggler(monkeypatch, MARKUP, HOSTILE)
    run.plan = run.plan.model_copy(update={"scenario": HOSTILE})
    run.find("shrink")[0]["reason"] = HOSTILE
    for event in run.everywhere("evidence"):
        event["metrics"].append([HOSTILE, "1.0"])
        for name in (HOSTILE, MARKUP, "w" * 100_000):
            event["state"]["other", name, None] = "1"
    run.report(step=3, cell=1, rank=0)["state"]["other", HOSTILE, None] = SCRIPT
    browser.open(path := report_of(run.write()))
    assert browser.texts("h1") == [f"FAIL {SPELT_OUT} dp2_pp2"]
    assert browser.texts(".tensor code") == [SPELT_OUT]
    assert SPELT_OUT in browser.texts("figcaption")
    assert f"other {MARKUP}" in browser.texts("#map .ytick text")
    assert browser.texts("#map .annotation-text")[0].startswith(f"First: step 3{MARKUP[:28]}")
    assert browser.texts("#stages .xtick text") == [MARKUP]
    tips = browser.evaluate(_TIPS)
    assert "A LINK" not in tips
    for start in (f"dropped at step 2: {SPELT_OUT}", f"other {SPELT_OUT}", f"{SPELT_OUT}0 · cell"):
        assert any(tip.startswith(start) for tip in tips), (start, tips)
    assert_is_quiet_and_inert(browser, path)


def test_hostile_text_in_a_check_stays_text(browser, tmp_path):
    families = [MARKUP, MARKUP, "w" * 100_000]
    folder = write_check(
        tmp_path / "check", SCRIPT, HOSTILE, families, loss=lambda *both: sum(both)
    )
    browser.open(path := report_of(folder))
    assert browser.texts("h1") == [f"FAIL check '{SCRIPT}'"]
    assert browser.texts(".tensor code") == [SPELT_OUT]
    assert browser.texts("#coverage .ytick text") == ["kill", "hang"]
    assert browser.texts("#coverage td")[0] == MARKUP
    assert len(browser.texts("#curves .scatterlayer .js-line")) == 2
    assert browser.texts("#curves .annotation-text") == ["resume", "first divergence"]
    assert charts.RED in colours_in(browser, "coverage")
    # Five steps and one that was rolled back, and the cell as it trains, is down, starts, trains.
    assert len(browser.texts("#timeline .barlayer .point")) == 10
    tips = browser.evaluate(_TIPS)
    assert "A LINK" not in tips
    assert any(tip.startswith("killsurvivedplan 1") and tip.endswith(MARKUP) for tip in tips), tips
    assert_is_quiet_and_inert(browser, path)
