from squared_relu.gpt import checkpoint
from squared_relu.records import recorded
from tests.figures.cells import live


def test_typing_shows_the_neurons_that_python_finds(mount):
    page, model = mount(live("neurons").figure), checkpoint.load_shipped()
    assert not page.workers
    long = "café 😀 " + checkpoint.SAMPLE[: 2 * model.config.context].replace("\n", " ") + "x"
    for text in ("<b>é</b> import os", "<b>é</b> in", long, "x"):
        page.get_by_role("textbox").fill(text)
        h = checkpoint.block_activity(model, text)[1][1][-1]
        count = f"{h.count_nonzero()} of {len(h):,}"
        page.get_by_text(f"At byte {len(text.encode())}, “{text[-1]}”, {count}").wait_for()
    page.get_by_role("textbox").fill("é" * 300)
    page.get_by_text("at most 512 bytes, and your text has 600").wait_for()
    page.get_by_role("textbox").fill("")
    page.get_by_text("Type something").wait_for()
    assert "NaN" not in page.locator(".sr-grid").first.inner_html()


def test_an_opening_text_may_be_longer_than_the_context():
    assert len(live("neurons").neurons_figure("x = 1; " * 30).spec["data"]["opening"]) == 210


def test_scrubbing_back_shows_the_untrained_model(mount):
    page = mount(live("emergence").figure)
    page.get_by_role("slider").press("Home")
    start = recorded("shipped")["results"]["shipped"]["curve"]["loss"][0]
    page.get_by_text(f"loss {start:.2f}").wait_for()
    assert "NaN" not in page.locator(".sr-body").inner_html()


def test_the_threshold_shows_the_recorded_price(mount):
    page = mount(live("threshold").figure)
    page.get_by_role("slider").press("End")
    last = recorded("survey")["results"]["models"]["openai-community/gpt2"]["cuts"][-1]
    page.get_by_text(f"zeros the loss is {last['loss']:.2f}").wait_for()
    assert page.locator(".sr-on").text_content() == last["continuation"].replace("\n", "↵")
