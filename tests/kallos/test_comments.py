import pytest

from kallos.data.comments import Cleaning, CleaningSettings

RULES = Cleaning(settings=CleaningSettings())


@pytest.mark.parametrize(
    "comment",
    [
        *("", "  ", "wow", "word " * 301, "8/10", "I give it 7 out of 10"),
        *("Congrats on the win", "this deserves a ribbon", "my vote goes here", "a low score"),
    ],
)
def test_drops_what_is_empty_short_long_or_about_the_contest(comment):
    assert RULES.apply([comment]) == []


@pytest.mark.parametrize(
    "comment",
    ["lovely light", "shot at 1/10 sec", "a devoted dog", "the dark underscores it", "構図が良い"],
)
def test_keeps_what_is_about_the_picture(comment):
    assert RULES.apply([comment]) == [comment]


def test_switched_off_it_only_tidies_spaces():
    off = Cleaning(settings=CleaningSettings(enabled=False))
    assert off.apply(["8/10", " a\n b ", ""]) == ["8/10", "a b"]


def test_informativeness_is_fitted_by_quantile_and_travels_as_json():
    vague, specific = "very nice shot", "the warm backlight outlines delicate petals against moss"
    rows = [[vague]] * 6 + [[f"the soft {noun} frames the dark {noun}"] for noun in ["sky", "sea"]]
    fitted = Cleaning.fit(CleaningSettings(informative=(0.8, 1)), lambda: [*rows, [specific]])
    restored = Cleaning.model_validate_json(fitted.model_dump_json())
    assert restored.apply([vague, specific]) == [specific]
