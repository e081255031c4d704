import json
import re
import subprocess

import pytest

from unscathed.core.errors import UnreadableError, UsageError
from unscathed.harness import check_job
from unscathed.harness.inputs.job_file import load_job
from unscathed.harness.inputs.shell_syntax import refuse_shell_syntax

CLEAN = """\
contract: lossy
command: [python, train.py, --lr, 1e-3, --flag, no, {out}]
restart_command: python train.py --name 'a b' {out}
replicas:
  - env: {ID: 010}
  - command: other {replica}
env:
  ADDRESS: 127.0.0.1:{port:store}
services:
  - command: serve {port:store}
    ready:
      port: store
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "job.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_job(path)

    return load


def test_values_stay_as_typed(load, tmp_path):
    job = load(CLEAN)
    first, second = job.replicas
    assert first.command == ("python", "train.py", "--lr", "1e-3", "--flag", "no", "{out}")
    assert (first.env, second.command) == ({"ID": "010"}, ("other", "{replica}"))
    assert second.restart_command == ("python", "train.py", "--name", "a b", "{out}")
    assert (job.services[0].ready_port, job.folder) == ("store", str(tmp_path))


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("contract: lossy", "Contract: LOSSY").replace("restart_c", "Restart-C"),
        CLEAN.replace("contract: lossy", "---\ncontract:\t!!str lossy") + "...\n",
        CLEAN.replace("port: store", "port: {port:store}"),
    ],
    ids=["mark", "utf-16", "crlf", "blanks", "case", "marks", "placeholder"],
)
def test_a_file_as_people_save_it_reads_the_same(load, content):
    assert load(content) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("- a", "line 1: this should be lines of `key: value`"),
        ("env: {A: b}", "`command` is missing"),
        ("command: a\ncomand: b", "line 2: Unknown key 'comand'. Did you mean 'command'?"),
        ("command: a\nCommand: b", "given twice"),
        ("command: a 'b", "no closing quotation"),
        ("command: a && b", "no shell reads"),
        ("command: a\nreplicas: 1000", "from 1 to 64"),
        ("command: a\nreplicas: []", "from 1 to 64"),
        ("command: a\ncontract: loose", "Unknown contract"),
        ("command: [[a]]", "a single value"),
        ("command: &a [*a]", "has no anchor"),
        ("command: a\n\tenv: b", "line 2: this is not valid YAML"),
        ("command: a\nservices: [{command: b, ready: {port: 80}}]", "NAME of a {port:NAME}"),
        ("command: " + "[" * 5000, "nested deeper"),
        ("#" * 70_000, "over the limit"),
        (b"command: caf\xe9", "not UTF-8"),
    ],
    ids=range(17),
)
def test_a_mistake_is_named(load, content, words):
    with pytest.raises(UnreadableError, match=re.escape(words)):
        load(content)


def test_a_tag_runs_no_code(load, tmp_path):
    with pytest.raises(UnreadableError, match="tags are not read"):
        load(f"command: !!python/object/apply:os.mkdir ['{tmp_path}/made']")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=["lf", "crlf", "cr"])
@pytest.mark.parametrize(
    "command",
    [
        "|\n  fit x\\ y \\\n    --to \\\n  {out}\n",
        "|\n  fit x\\ y \\  \n  --to {out} \\\n",
        ">\n  fit x\\ y \\\n  --to \\\n  {out}\n",
        ">-  # a \\ here is no part of it\n  fit x\\ y \\ \n  --to \\\n    {out}\n",
        "fit x\\ y \\\n  --to\\\n  {out}\n",
        "'fit x\\ y \\\n  --to {out}'\n",
        '"fit x\\\\ y \\\n  --to \\\\\n  {out}"\n',
        "fit 'x y'\n  --to {out}\n",
        ">\n  fit 'x y'\n    --to\n  {out}\n",
        "|\n  # What it does\n  fit 'x y'  # it's quick\n  --to {out}\n\n  # The end\n",
    ],
    ids=range(10),
)
def test_a_command_may_go_on_over_several_lines(load, command, newline):
    job = load(f"command: {command}".replace("\n", newline))
    assert job.replicas[0].command == ("fit", "x y", "--to", "{out}")


@pytest.mark.parametrize(
    "line",
    [
        r"""'&&' "a;b" \| '>log' "2>&1" '#' a#b""",
        r"""'$HOME' \$HOME "\$HOME" '`id`' "5$" $ a$""",
        r"""'' "" a"b c"'d' "\"\\\n" \a""",
        "~ ~/data '~/data' \\~ a~ --data=~/x ~no_such_user",
        "'*.yaml' \\*.yaml *.absent --only=* a=1 # and a comment",
        'a\\\nb "c\\\nd" \'e\\\nf\' "g\nh"',
    ],
)
def test_a_line_is_split_as_a_shell_splits_it(load, tmp_path, line):
    job = load(json.dumps({"command": f"fit {line}"}))
    shown = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {line}"], cwd=tmp_path, text=True)
    assert list(job.replicas[0].command[1:]) == shown.split("\0")[:-1]


@pytest.mark.parametrize(
    "command",
    [
        "bash -ec 'A=1 fit $RANK && ls * > {out}/log'",
        'bash -ec "A=1 fit $RANK && ls * > {out}/log"',
        "\n- bash\n- -ec\n- A=1 fit $RANK && ls * > {out}/log",
    ],
)
def test_a_shell_that_is_asked_for_gets_its_script(load, command):
    script = "A=1 fit $RANK && ls * > {out}/log"
    assert load(f"command: {command}").replicas[0].command == ("bash", "-ec", script)


@pytest.mark.parametrize(
    "password", ["pa$sword", "pa$_", "$2b$12$Kq/x.9", "ada:$argon2id$v=19$m=8,t=1$c2Fs$ab/c"]
)
def test_a_password_may_have_a_dollar_sign(load, password):
    assert load(f"command: fit\nenv:\n  A: {password}").env == {"A": password}


def test_a_list_and_variables_keep_what_is_quoted_or_no_variable(load, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    job = load(
        "command: [fit, '&&', 'null', '$HOME', '~/a', ~/a, 1.10, '']\n"
        "env:\n  A: '$HOME'\n  B: pa$$Word$X1\n  C: 'null'\n  D:\n  E: ~/a\n  F: -x \\\n    -y\n"
    )
    arguments = ("fit", "&&", "null", "$HOME", "~/a", "/home/ada/a", "1.10", "")
    assert job.replicas[0].command == arguments
    values = ["$HOME", "pa$$Word$X1", "null", "", "/home/ada/a", "-x  -y"]
    assert job.env == dict(zip("ABCDEF", values, strict=True))


@pytest.mark.parametrize("null", ["null", "~", "NULL", ""])
def test_a_null_key_is_left_out(load, null):
    keys = ("restart_command", "replicas", "env", "contract")
    text = "command: a\nservices:\n- command: b\n"
    nulls = f"  ready: {{port: {null} }}\n" + "".join(f"{key}: {null}\n" for key in keys)
    assert load(text + nulls) == load(text)


def test_json_may_escape_an_emoji(load):
    text = json.dumps({"command": ["fit", "\U0001f680"], "env": {"A": "\U0001f600"}}, indent="\t")
    assert "\\ud83d" in text
    job = load(text)
    assert (job.replicas[0].command[1], job.env) == ("\U0001f680", {"A": "\U0001f600"})


def test_anchors_and_merges_share_settings(load):
    job = load(
        "replicas:\n"
        "- &first {command: a, restart-command: b, env: &env {X: 1, Y: 2}}\n"
        "- {<<: [*first, {command: z}], restart_command: c, env: {Y: 3, <<: *env}}\n"
    )
    second = job.replicas[1]
    assert (second.command, second.restart_command) == (("a",), ("c",))
    assert (job.replicas[0].env, second.env) == ({"X": "1", "Y": "2"}, {"X": "1", "Y": "3"})


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(99)),
        "a0: &a0 {x: y}\n"
        + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(99)),
        f"command: [&a {'x' * 30_000}{', *a' * 5000}]",
    ],
    ids=["lists", "merges", "text"],
)
def test_aliases_cannot_blow_a_file_up(load, text):
    with pytest.raises(UnreadableError, match="aliases written out, the file is over the limit"):
        load(text)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("command: a SECRET&&b", 1, "'&&' would be an argument"),
        ("command: a SECRET;b", 1, "';' would be"),
        ("command: a SECRET|tee", 1, "'|' would be"),
        ("command: a SECRET >log", 1, "'>' would be"),
        ("command: a SECRET <in", 1, "'<' would be"),
        ("command: a SECRET 2>&1", 1, "'>&' would be"),
        ("command: a SECRET &", 1, "'&' would be"),
        ("command: a\nrestart_command: |\n  a \\\n  SECRET >>log", 4, "'>>' would be"),
        ("command: a\nservices:\n- command: b SECRET &", 3, "'&' would be"),
        ("command:\n- SECRET\n- |\n- tee", 3, "'|' would be"),
        ("command:\n- SECRET\n- &&\n- b", 3, "Quote a value that begins with &"),
        ("command: KEY=SECRET a", 1, "NAME=value"),
        ("command: [KEY=SECRET, a]", 1, "NAME=value"),
        ("command: |\n  cd SECRET\n  fit", 3, "A second command"),
        ("command: >\n  cd SECRET\n\n  fit", 1, "A second command"),
        ("command: >\n  a # SECRET\n  --to {out}", 1, "comment would hide"),
        ("command: a 'SECRET #1'", 1, "no closing quotation"),
        ("command: a $SECRET", 1, "would not be expanded"),
        ('command: a "x${SECRET}"', 1, "would not be expanded"),
        ("command: a $(cat SECRET)", 1, "would not be expanded"),
        ("command: a `cat SECRET`", 1, "would not be expanded"),
        ("command: a $'SECRET'", 1, "would not be expanded"),
        ("command:\n- SECRET\n- $HOME/x", 3, "would not be expanded"),
        ("command: a\nenv:\n  PATH: SECRET:$PATH", 3, "would not be expanded"),
        ('command: a\nenv:\n  A: "${SECRET:-x}"', 3, "would not be expanded"),
        ("command: a\nenv:\n  A: SECRET$PATH", 3, "would not be expanded"),
        ("command: a\nenv:\n  A: SECRET${PATH}x", 3, "would not be expanded"),
        ("command: a\nenv:\n  A: $corpus/SECRET", 3, "would not be expanded"),
        ("command:\n- SECRET\n- -I$corpus/x", 3, "would not be expanded"),
        ("command: a\nenv:\n  run: b\n  A: SECRET-$run", 4, "would not be expanded"),
        ("command: a\nenv: {run: b}\nreplicas:\n- env: {A: SECRET$run}", 4, "not be expanded"),
        ("command: a SECRET *.yaml", 1, "pattern with *"),
        ("command: a SECRET {out}/step-*", 1, "pattern with *"),
        ("command: a SECRET ${out}", 1, "Write a placeholder as {out}"),
        ("command: a SECRET {{out}}", 1, "Write a placeholder"),
        ("command: bash -c 'a SECRET ${out}'", 1, "Write a placeholder"),
        ("command: [SECRET, '${port:a{replica}}']", 1, "Write a placeholder"),
        ("command: a\nenv: {A: 'SECRET${replica}'}", 2, "Write a placeholder"),
        ("command: [SECRET, --to={out}]", 1, "Quote a value that begins with a brace"),
        ("command: a\nenv:\n  A: {out}/SECRET", 3, "Quote a value that begins with a brace"),
        ("command:\xa0SECRET\nenv: {}", 2, "no-break space"),
        ("command: a\nenv:\n\tA: SECRET", 3, "Use spaces for tabs"),
        ("command: null", 1, "`command` is missing"),
        ("command: ' '", 1, "`command` is empty"),
        ("command:\n- SECRET\n- ~", 3, "as null"),
        ("command: a\nenv:\n  A: null", 3, "as null"),
        ('command: a\nenv: {A: "SECRET\\ud83d"}', 2, "half of a surrogate pair"),
        ('command: "SECRET\\UFFFFFFFF"', 1, "no Unicode character"),
        ('command: "SECRET\\0"', 1, "NUL"),
        ("command:\n  a --key SECRET: b", 1, "a line or a list"),
        ("{command: a --keys x,SECRET}", 1, "this key is unknown"),
        ("command: a\n--token SECRET: b", 2, "this key is unknown"),
        ("command: a\nenv:\n- KEY=SECRET", 2, "lines of `key: value`"),
        ("command: a\nenv: {KEY=SECRET, B=1}", 2, "no name for a variable"),
        ("command: a\nenv: {KEY=SECRET, KEY=SECRET}", 2, "given twice"),
        ("command: a\nenv:\n  A: [SECRET]", 3, "a single value"),
        ("command: a\nenv:\n  A: SECRET\n  A: b", 4, "`A` is given twice"),
        ("command: a\nenv:\n  A: *SECRET", 3, "has no anchor"),
        ("command: a\nenv:\n  A: &SECRET", 3, "has no value"),
        ("command: a\nenv:\n  A: !SECRET", 3, "tags are not read"),
        ("command: a\nenv:\n  A: !SECRET!x", 3, "not valid YAML"),
        ("command: a\nenv:\n  <<: SECRET", 3, "takes a mapping"),
        ("command: a\n---\ncommand: SECRET", 2, "a second document"),
        ("replicas:\n- command: SECRET\n- env: {}", 3, "`command` is missing"),
    ],
)
def test_a_refusal_gives_its_line_and_cause_and_no_secret(load, text, line, words):
    with pytest.raises(UnreadableError) as refusal:
        load(text.replace("SECRET", "opensesame"))
    assert f"job.yaml, line {line}: " in str(refusal.value)
    assert words in str(refusal.value)
    assert "opensesame" not in str(refusal.value).lower()


@pytest.mark.parametrize("arguments", [["fit", "--to=${out}/a"], ["A=1", "fit"]])
def test_arguments_that_are_already_split_are_checked_too(arguments):
    with pytest.raises(UsageError):
        refuse_shell_syntax(arguments)
    assert refuse_shell_syntax(["env", "A=1", "fit", "&&", "${x}", '{"a":{"b":{port}}}']) is None


@pytest.mark.parametrize(
    "kinds", ["[kill, torn_write]", "Kill, torn-write", "kill torn_write kill"]
)
def test_kinds_are_read_however_they_are_typed(load, kinds):
    assert load(f"command: train {{out}}\nkinds: {kinds}").kinds == ("kill", "torn_write")


@pytest.mark.parametrize(("text", "value"), [("true", True), ("Yes", True), ("False", False)])
def test_emulation_is_asked_for_by_a_key(load, text, value):
    assert load(f"command: train {{out}}\nemulate_cuda: {text}").emulate_cuda is value


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ("kil", "Did you mean 'kill'"),
        (",", "is empty"),
        ("bitflip", "bitflip"),
    ],
)
def test_a_wrong_list_of_kinds_is_refused_before_anything_runs(tmp_path, kinds, message):
    with pytest.raises(UsageError, match=message):
        check_job(["touch", "{out}/x"], kinds=kinds, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
