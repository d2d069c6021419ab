"""Files as people save them read like clean ones, and bad ones are refused with the cause."""

import json

import pytest
from click.testing import CliRunner

from tests.support.converting import SAMPLES, convert, documents
from trainwarden.cli.main import main

TEXT = SAMPLES["job"].read_text()
JOB = documents("job")[0]


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        f"# a comment\n---\n---\n{TEXT}---\n# another\n",
        json.dumps(JOB, indent="\t"),
        {"apiVersion": "v1", "kind": "List", "items": [JOB]},
        [JOB],
    ],
    ids=["bom", "utf-16", "crlf", "empty-documents", "json", "list", "array"],
)
def test_a_saved_file_reads_like_a_clean_one(saved):
    assert convert(saved).jobs == convert(TEXT).jobs != []


def test_a_runtime_may_be_in_another_file(tmp_path):
    job, runtime = SAMPLES["trainjob"].read_text().split("---\n")
    (tmp_path / "job.yaml").write_text(job)
    result = CliRunner().invoke(main, ["convert", str(tmp_path / "job.yaml"), "-"], input=runtime)
    assert result.stdout == convert(SAMPLES["trainjob"].read_text()).stdout != ""


def test_other_kinds_are_named_and_not_printed():
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "token"}, "data": {"a": "c2VjcmV0"}}
    volcano = JOB | {"apiVersion": "batch.volcano.sh/v1alpha1"}
    result = convert([secret, volcano, JOB])
    assert (result.code, len(result.jobs)) == (0, 1)
    assert "Secret/token: skipped" in result.stderr and "batch.volcano.sh/v1alpha1: skipped" in result.stderr
    assert "c2VjcmV0" not in result.stdout + result.stderr


def test_a_repeated_key_is_reported():
    result = convert(TEXT.replace("  backoffLimit: 2\n", "  backoffLimit: 1\n  backoffLimit: 9\n"))
    assert result.spec["restarts"]["limit"] == 9 and "more than once" in result.notes["spec.backoffLimit"]


def test_unquoted_arguments_stay_as_typed():
    words = ["0.10", "1:4", "007", "1e-4", "no", "2024-01-01", "="]
    typed = "".join(f"\n            - {word}" for word in words)
    assert convert(TEXT.replace(" [sh, -c]", typed)).spec["command"] == words


def test_escape_codes_do_not_reach_the_terminal():
    text = "a\x1b[31m\x9b\u202e\nb"
    job = documents("job")[0] | {text: 1}
    job["metadata"]["name"] = job["spec"]["template"]["spec"]["containers"][1]["args"][0] = text
    result = convert(job)
    assert result.spec["args"] == [text]
    assert (result.stdout + result.stderr).replace("\n", "").isprintable()


def aliases(seed, levels):
    lines = (f"a{at + 1}: &a{at + 1} [{', '.join([f'*a{at}'] * 10)}]\n" for at in range(levels))
    return f"a0: &a0 {seed}\n" + "".join(lines)


BAD = {
    "the input has no PyTorchJob": "",
    "line 2: not valid YAML or JSON": "a: 1\n\tb: 2\n",
    "render it first": "metadata:\n  name: {{ .Release.Name }}\n",
    "byte 6: not UTF-8 text": "name: \xff\n".encode("latin-1"),
    "the tag !Ref": "name: !Ref other\n",
    "the alias *a": "a: &a [*a]\n",
    "larger than 4 MiB": "#" * (4 * 2**20 + 1),
    "nested more than 64 deep": "[" * 100 + "]" * 100,
    "more than 200,000 values": aliases("x", 12),
    "aliases expand to more than 4 MiB": aliases("x" * 100_000, 3),
}


@pytest.mark.timeout(20)
@pytest.mark.parametrize("error", BAD)
def test_bad_input_is_refused_with_its_cause(error):
    result = convert(BAD[error])
    assert (result.code, result.stdout) == (1, "")
    assert error in result.stderr
