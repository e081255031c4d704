import pytest

from unscathed.core import UnreadableError
from unscathed.modes.models import model_shape
from unscathed.trainer.corpus import load_corpus

TINY = model_shape("tiny")
TEXT = "The café opens at six, whatever the weather.\nIt closes when the bread runs out."


def test_the_built_in_text_is_english_and_fills_one_epoch():
    corpus = load_corpus(None, TINY)
    assert b"Every object has an identity" in corpus
    assert len(corpus) == 42 * TINY.sequence + 1


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode() + b"\r\n",
        TEXT.replace("\n", " \r\r").encode(),
        f"\n{TEXT}\n\n".encode(),
    ],
)
def test_however_a_file_was_saved_it_gives_the_same_tokens(tmp_path, saved):
    (tmp_path / "text").write_bytes(saved)
    assert load_corpus(tmp_path / "text", TINY) == TEXT.encode()


@pytest.mark.parametrize(
    ("saved", "reason"),
    [
        (b"short", "holds 5 bytes of text; one sample needs 49"),
        (TEXT.encode("cp1252"), "not UTF-8 text, at byte 7"),
        (TEXT.encode("utf-16"), "not UTF-8 text, at byte 0"),
        (b"a\0" * 99, "holds NUL bytes"),
    ],
)
def test_what_is_not_text_is_refused(tmp_path, saved, reason):
    (tmp_path / "text").write_bytes(saved)
    with pytest.raises(UnreadableError, match=reason):
        load_corpus(tmp_path / "text", TINY)


def test_a_folder_an_absent_file_and_a_huge_one_are_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(1 << 32)
    for name, reason in [(".", "not a regular file"), ("absent", "No such"), ("huge", "64 MiB")]:
        with pytest.raises(UnreadableError, match=reason):
            load_corpus(tmp_path / name, TINY)
