import json

import pytest

from unscathed.core.secrets import (
    Secrets,
    is_secret_name,
    mask,
    may_show,
    secrets_in_command,
    secrets_in_variable,
    stored_value,
)
from unscathed.core.text import printable


@pytest.mark.parametrize(
    "name", ["--hf-token", "WANDB_API_KEY", "dbPassword", "AWS_ACCESS_KEY_ID", "pin", "hub.token"]
)
def test_names_of_secrets(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name", ["pad_token", "tokens_seen", "--tokenizer", "token_file", "PWD", "KeyError", "monkey"]
)
def test_names_of_other_things(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize(
    "text",
    [
        "Namespace(lr=0.1, hub_token='{}')",
        '{{"password": "{}"}}',
        "run --api-key {} --steps 3",
        "['--token', '{}']",
        "mysql://me:{}@host/db",
        "https://host/file?sig={}&size=1",
        "Authorization: Bearer {}",
    ],
)
def test_text_gives_away_its_own_secrets(text):
    assert mask(text.format("abc")) == text.format("***")


@pytest.mark.parametrize("text", ["KeyError: 'step'", "the token is wrong", "hub_token=None"])
def test_other_text_is_left_as_it_is(text):
    assert mask(text) == text


def test_a_command_keeps_all_but_its_secrets(tmp_path):
    (data := tmp_path / "shard0001of0002.bin").touch()
    command = ["run", "--pw", "abc", str(data), "--no-auth", "{out}", "abc", "k3y5k3y5k3y5"]
    masked = Secrets(secrets_in_command(command)).mask_command(command)
    assert masked == ("run", "--pw", "***", str(data), "--no-auth", "{out}", "abc", "***")


@pytest.mark.parametrize(
    "arguments",
    [
        ["-u", "me:{}"],
        ["--db", "me:{}@tcp(db:3306)/runs"],
        ["--db", "postgres://me:a/{}@db/runs"],
        ["--dbpass", "{}"],
        ["me/{}@db:1521"],
    ],
)
def test_passwords_in_commands(arguments):
    command = ["run", *(argument.format("swordfish") for argument in arguments)]
    assert "swordfish" not in str(Secrets(secrets_in_command(command)).mask_command(command))


def test_a_secret_is_found_however_it_is_printed():
    secret = 'a "b" c/\\\u00e9'
    text = f"{secret} {secret!r} {json.dumps(secret)} a%20%22b%22%20c%2F%5C%C3%A9"
    assert Secrets([secret]).mask(text) == "*** '***' \"***\" ***"


def test_a_loop_s_key_is_no_secret():
    assert list(secrets_in_variable("key", "optimizer")) == []
    assert list(secrets_in_variable("api_key", "swordfish")) == ["swordfish"]


def test_only_plain_words_may_be_shown():
    pairs = [("kind", "adamw"), ("type", "bf16"), ("password", "adamw"), ("login", "hunter2")]
    assert [may_show(*pair) for pair in pairs] == [True, True, False, False]


def test_strings_are_stored_as_digests():
    assert stored_value("betas", "[0.9, 0.99]") == "[0.9, 0.99]"
    texts = ["'a'", "'b'", "[1, 'a']"]
    stored = [*(stored_value("name", text) for text in texts), stored_value("pin", "1234")]
    assert len({text for text in stored if text.startswith("text ")}) == 4
    assert [stored_value("pin", text) for text in stored] == stored


@pytest.mark.parametrize("text", ["a\n  ::error::b", "::set-env name=A::b", "a ###[error]b"])
def test_text_cannot_become_a_log_command(text):
    shown = printable(text)
    assert "##[" not in shown
    assert not any(line.strip().startswith("::") for line in shown.splitlines())
    assert json.loads(printable(json.dumps(text))) == text


def test_code_and_addresses_keep_their_colons():
    assert printable("c10::Error at [::1]") == "c10::Error at [::1]"
