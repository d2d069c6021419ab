"""The hook in plain Python, on every version that it supports."""

import os
import sys
import textwrap

from dev.host.waiting import wait_for
from dev.toolchain import tools
from tests.pod.steps import dump, start_script
from trainwarden.protocol import stacks
from trainwarden.protocol.stacks import Activity


def test_the_images_own_path_and_sitecustomize_still_apply(bare_pod, python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.customised = True")
    (tmp_path / "own.py").write_text("")
    show = "import own, sitecustomize, sys; print(customised, sitecustomize.__file__, sys.path)"
    bare_pod.start(python, "-c", show, env={"PYTHONPATH": str(tmp_path)}, options=["--no-hook"])
    assert bare_pod.exit_code() == 0 and not bare_pod.stats()
    bare_pod.start(python, "-c", show, env={"PYTHONPATH": str(tmp_path)})
    assert bare_pod.exit_code() == 0 and bare_pod.stats()
    without, with_hook = bare_pod.stdout().splitlines()
    assert with_hook == without
    assert with_hook.startswith(f"True {tmp_path}/sitecustomize.py")
    assert bare_pod.stderr() == ""


def test_forks_threads_and_subprocesses_work_and_warn_of_nothing(bare_pod, python):
    source = """
        import multiprocessing, os, subprocess, sys, threading
        if __name__ == "__main__":
            if os.fork() == 0:
                sys.exit(5)
            assert os.WEXITSTATUS(os.wait()[1]) == 5
            assert threading.enumerate() == [threading.main_thread()]
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    assert pool.map(abs, [-1, -2]) == [1, 2]
                del pool
            subprocess.run([sys.executable, "-c", "print('child')"], check=True)
            os.execv(sys.executable, [sys.executable, "-c", "print('exec')"])
    """
    start_script(bare_pod, python, source, options=["--hold=0"])
    assert (bare_pod.exit_code(), bare_pod.stdout(), bare_pod.stderr()) == (0, "child\nexec\n", "")


def test_what_a_signal_handler_raises_inside_the_hook_reaches_the_program(bare_pod, python):
    source = """
        import signal
        from _trainwarden_hook import counting, stats
        def preempt(*_):
            signal.signal(signal.SIGUSR1, signal.SIG_DFL)
            raise RuntimeError("preempted")
        signal.signal(signal.SIGUSR1, preempt)
        try:
            counting.guarded(signal.raise_signal)(signal.SIGUSR1)
        except RuntimeError as error:
            print(error, stats.values[stats.IS_OFF])
    """
    start_script(bare_pod, python, source)
    assert (bare_pod.exit_code(), bare_pod.stdout()) == (0, "preempted 0.0\n")


def test_stacks_come_even_from_a_hang_that_holds_the_gil_and_do_not_disturb_it(new_pod, python):
    source = """
        import ctypes
        def hang():
            print("ready")
            ctypes.{}(None).pause()
            print("interrupted")
        hang()
    """
    for library, activity in (("CDLL", Activity.RUNNING), ("PyDLL", Activity.HOLDING_GIL)):
        pod = new_pod()
        start_script(pod, python, source.format(library), env={"RANK": "3"})
        wait_for(pod.stdout)
        numbers = iter(range(1, 100))
        # A loaded machine can starve the hook's thread, which looks like a held GIL.
        [stack] = wait_for(lambda: dump(pod, next(numbers)), lambda found: found[0].activity == activity)  # noqa: B023
        assert stack.rank == 3
        assert [(frame.line, frame.function) for frame in stack.frames] == [(4, "hang"), (6, "<module>")]
        assert stack.frames[0].file == str(pod.root / "train.py")
        assert pod.stdout() == "ready\n"
        assert all(stacks.is_trainwarden_line(line) for line in pod.stderr().splitlines() if line)


def test_dumps_never_harm_a_busy_process_or_keep_its_objects_alive(bare_pod, python):
    source = """
        import gc, os, threading, weakref
        class Tensor: pass
        def dive(depth):
            tensor = Tensor()
            return dive(depth - 1) if depth else weakref.ref(tensor)
        def churn():
            while not os.path.exists("done"):
                dive(200)
        threads = [threading.Thread(target=churn) for _ in range(2)]
        gc.disable()
        [thread.start() for thread in threads]
        print("ready")
        churn()
        [thread.join() for thread in threads]
        import time; time.sleep(0.5)
        print(sum(type(each) is Tensor for each in gc.get_objects()), gc.isenabled())
    """
    start_script(bare_pod, python, source, options=["--hold=0"])
    wait_for(bare_pod.stdout)
    for number in range(1, 4):
        assert len(dump(bare_pod, number)) == 1
    (bare_pod.root / "done").touch()
    assert (bare_pod.exit_code(), bare_pod.stdout()) == (0, "ready\n0 False\n")


def test_a_dump_outwaits_a_gil_that_is_held_only_briefly(bare_pod):
    source = """
        import ctypes, time
        print("ready")
        ctypes.PyDLL(None).sleep(2)
        time.sleep(600)
    """
    start_script(bare_pod, sys.executable, source)
    wait_for(bare_pod.stdout)
    assert [stack.activity for stack in dump(bare_pod)] == [Activity.RUNNING]


def test_a_stopped_process_is_named_as_such(bare_pod):
    start_script(bare_pod, sys.executable, "import os, signal; os.kill(os.getpid(), signal.SIGSTOP)")
    wait_for(
        bare_pod.report, lambda report: report and any(use.is_stopped for use in report.processes.values())
    )
    assert [stack.activity for stack in dump(bare_pod)] == [Activity.STOPPED]


def test_a_dump_is_bounded_and_holds_no_control_characters(bare_pod):
    source = """
        import sys, time
        code = "def dive(n): dive(n - 1) if n else (print('ready'), time.sleep(600))"
        exec(compile(code, "\\x1b[2J\\n" + "x" * 2000, "exec"))
        dive(300)
    """
    (bare_pod.root / "deep.py").write_text(textwrap.dedent(source))
    bare_pod.start("sh", "-c", 'for i in 1 2 3 4 5; do "$0" -u deep.py & done; wait', sys.executable)
    wait_for(bare_pod.stdout, lambda text: text.count("ready") == 5)
    assert dump(bare_pod)
    log = bare_pod.stderr()
    assert len(log) <= stacks.MAX_DUMP_BYTES and log.endswith("dump 1: end, cut short\n")
    assert "\x1b" not in log and all(stacks.is_trainwarden_line(line) for line in log.splitlines() if line)


def test_a_program_that_closes_our_descriptor_gets_nothing_written_to_its_own_files(bare_pod):
    source = """
        import ctypes, os
        os.closerange(3, 100)
        files = [open(f"own-{number}", "w") for number in range(5)]
        print("ready")
        ctypes.CDLL(None).pause()
    """
    start_script(bare_pod, sys.executable, source)
    wait_for(bare_pod.stdout)
    dump(bare_pod)
    assert [path.stat().st_size for path in bare_pod.root.glob("own-*")] == [0] * 5


def test_an_error_in_the_hook_turns_off_the_hook_and_is_not_taken_for_a_stall(pod):
    (pod.root / "torch.py").write_text("real = False")
    start_script(pod, sys.executable, "import time, torch; print('trained', torch.real); time.sleep(600)")
    wait_for(pod.stdout, lambda text: text == "trained False\n")
    assert pod.stderr().count("the hook is off") == 1 and stacks.is_trainwarden_line(pod.stderr())
    started = pod.state().age
    state = pod.wait(lambda state: state.age > started + 1.5)
    assert (state.quiet, state.still, state.has_signal) == (0, None, False)


def test_it_works_for_another_user_on_a_read_only_file_system(bare_pod):
    # The pod's volumes move to /mnt, since a test's folder is private to us.
    setup = (
        f"mount --bind {bare_pod.root} /mnt && cd /mnt && chmod 777 progress && mount -o remount,bind,ro / "
        '&& shift && exec $as_user /mnt/shared/launcher "$@"'
    )
    as_user = "" if os.geteuid() else "setpriv --reuid=1234 --regid=1234 --clear-groups"
    script = 'echo {} >> /mnt/progress/progress.jsonl; ! touch /x 2>/dev/null && exec "$0" -uc "$1"'
    prefix = tools.environment("python3.12")
    setup = f"mount --bind {prefix} /media && {setup}"
    command = ["sh", "-c", script, "/media/bin/python", "import time; print('ready'); time.sleep(600)"]
    bare_pod.start(*command, through=["sh", "-c", setup, "-"], env={"as_user": as_user})
    wait_for(bare_pod.stdout)
    assert bare_pod.progress_file.read_text() == "{}\n"
    assert dump(bare_pod)[0].frames[0].function == "<module>"


def test_short_lived_pythons_leave_no_stats_files_behind(bare_pod):
    bare_pod.start("sh", "-c", 'for i in 1 2 3; do "$0" -c pass; done; echo ready; sleep 600', sys.executable)
    wait_for(bare_pod.stdout)
    assert len(bare_pod.stats()) == 3
    wait_for(bare_pod.stats, lambda stats: not stats)
