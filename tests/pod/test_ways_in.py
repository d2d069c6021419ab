"""The hook reaches Python however that is started, and harms no other program on the way."""

import sys
from pathlib import Path

import pytest

from dev.host.processes import run
from dev.host.waiting import wait_for
from dev.toolchain import tools
from tests.pod.steps import dump
from trainwarden.protocol import layout
from trainwarden.protocol.state import Hook

SHOW = (
    "import sys; "
    "print('_trainwarden_hook' in sys.modules, [p for p in sys.path if p.endswith(('/own', '/hook'))])"
)
UV = Path(sys.executable).with_name("uv")


@pytest.mark.parametrize(
    ("wrapper", "path"),
    [
        ('export PYTHONPATH=/own; "$0" -c "$1"', ["/own"]),
        ('PYTHONPATH=/own:$PYTHONPATH "$0" -c "$1"', ["/own"]),
        ('unset PYTHONPATH; "$0" -c "$1"', []),
        ('export LD_PRELOAD=libm.so.6; "$0" -c "$1"', []),
        ('"$0" -m venv --without-pip env; . env/bin/activate; PYTHONPATH=/own python -c "$1"', ["/own"]),
        (
            f'PYTHONPATH=/own {UV} run --no-project --offline --no-cache --python "$0" python -c "$1"',
            ["/own"],
        ),
    ],
    ids=["replaced", "extended", "unset", "another preload", "venv", "uv run"],
)
def test_the_hook_stays_attached_through_a_wrapper(bare_pod, wrapper, path):
    bare_pod.start("bash", "-ec", wrapper, sys.executable, SHOW, options=["--hold=0"])
    assert (bare_pod.exit_code(), bare_pod.stdout(), bare_pod.stderr()) == (0, f"True {path}\n", "")


@pytest.mark.long
def test_the_hook_stays_attached_through_conda_run(bare_pod):
    conda, prefix = tools.environment("conda") / "bin/conda", tools.environment("python3.12")
    command = ["env", "PYTHONPATH=/own", conda, "run", "--prefix", prefix, "python", "-c", SHOW]
    bare_pod.start(*command, env={"HOME": str(bare_pod.root)}, options=["--hold=0"])
    assert (bare_pod.exit_code(), bare_pod.stdout().strip()) == (0, "True ['/own']")


def test_a_python_that_goes_without_is_reported(pod):
    pod.start(sys.executable, "-I", "-c", "import time; time.sleep(600)")
    pod.wait(lambda state: state.hook == Hook.NOT_LOADED)


def test_output_is_unbuffered_unless_the_image_says_otherwise(new_pod):
    for env, expected in (({}, "True\n"), ({"PYTHONUNBUFFERED": ""}, "False\n")):
        pod = new_pod()
        pod.start(sys.executable, "-c", "import sys; print(sys.stdout.write_through)", env=env)
        assert (pod.exit_code(), pod.stdout()) == (0, expected)


@pytest.mark.parametrize("flag", ["-static", "-fsanitize=address", "-O0"])
def test_other_programs_run_as_they_would(bare_pod, flag):
    (bare_pod.root / "a.c").write_text('int puts(const char *); int main() { puts("trained"); return 0; }')
    run(["cc", flag, "-o", "a", "a.c"], cwd=bare_pod.root)
    bare_pod.start("./a", options=["--hold=0"])
    assert (bare_pod.exit_code(), bare_pod.stdout(), bare_pod.stderr()) == (0, "trained\n", "")


def start_entry_point(pod, *command, own_preload="libm.so.6"):
    # The tests' launcher is not static, as the shipped one is.
    env = {"LD_PRELOAD": own_preload, "ASAN_OPTIONS": "verify_asan_link_order=0"}
    run([pod.root / layout.LAUNCHER, "--note-preload"], env=env)
    pod.start_entry_point(*command)


def test_an_entry_point_gets_the_launcher_and_keeps_its_arguments_preload_and_exit_code(pod):
    script = pod.root / "entry.sh"
    script.write_text('#!/bin/bash\nprintf "[%s]" "$@"; grep -q libm.so /proc/$$/maps && echo own\nexec "$@"')
    script.chmod(0o755)
    source = "import os, time\nprint('ready')\nwhile not os.path.exists('go'): time.sleep(0.05)\nexit(7)"
    start_entry_point(pod, script, sys.executable, "-c", source, "", "a b")
    wait_for(pod.stdout, lambda text: text.endswith("[][a b]own\nready\n"))
    state = pod.wait(lambda state: state.hook == Hook.ATTACHED)
    assert (state.attempt, state.takes_commands) == (1, False)
    assert dump(pod)[0].frames[-1].function == "<module>"
    (pod.root / "go").touch()
    assert pod.exit_code(timeout=30) == 7


def test_the_children_of_a_static_entry_point_run_as_they_would(pod):
    source = (
        'int system(const char *); int main() { return system("echo $LD_PRELOAD $PYTHONPATH; exit 4") >> 8; }'
    )
    (pod.root / "a.c").write_text(source)
    run(["cc", "-static", "-o", "a", "a.c"], cwd=pod.root)
    start_entry_point(pod, "./a")
    assert (pod.exit_code(), pod.stdout(), pod.state().hook) == (4, "libm.so.6\n", Hook.NO_LAUNCHER)


def test_the_child_of_a_static_init_gets_the_launcher(pod):
    start_entry_point(pod, tools.program("catatonit"), "--", sys.executable, "-c", SHOW, own_preload="")
    assert (pod.exit_code(), pod.stdout()) == (0, "True []\n")
