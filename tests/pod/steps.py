"""Steps that several tests of a pod share."""

import textwrap

from dev.host.waiting import wait_for
from trainwarden.protocol import stacks
from trainwarden.protocol.commands import Command


def start_script(pod, python, source, launch=(), **options):
    script = pod.root / "train.py"
    script.write_text(textwrap.dedent(source).lstrip("\n"))
    pod.start(python, "-u", *launch, script, **options)


def dump(pod, number=1):
    pod.tell(Command(dump=number))
    wait_for(pod.report, lambda report: report and report.dumped == number)
    return stacks.parse(pod.stderr(), number)


def hide_private_names(hook_folder, *constants):
    """As in a release of the framework that has renamed them."""
    path = hook_folder / "_trainwarden_hook/private.py"
    path.chmod(0o644)
    path.write_text(path.read_text() + "".join(f"{name} += '_gone'\n" for name in constants))
