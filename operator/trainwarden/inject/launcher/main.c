/* Runs the user's command as if we were not there, and runs it again when the operator says so. */
#include "launcher.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define REPORT_SECONDS 1.0
#define IDLE_TICK_NS 50000000 /* how often the command file is read */
#define RESTART_TICK_NS 10000000
#define TERMINATED (128 + SIGTERM)

enum phase { RUNNING, HOLDING, STOPPING, STOPPED };

struct command {
    int run, stop, grace, dump, save_timeout, save;
};

static struct {
    char **argv;
    const char *program; /* set for an image's entry point, which is run only once */
    bool hook;
    int hold_seconds; /* after a crash, for the operator to ask for a restart in place */
    int wait_seconds; /* after a stop, for it to name the next attempt */
} options = {.hook = true, .hold_seconds = 120, .wait_seconds = 900};

static struct attempt attempt;
static enum phase phase;
static double deadline; /* when the phase runs out */
static pid_t live_child;
static int child_code;
static int dumped;
static int saves_asked; /* before this attempt began */
static sigset_t inherited_mask;
static struct sigaction inherited_sigchld;

static int parse_count(const char *text) {
    size_t digits = text ? strspn(text, "0123456789") : 0;
    return digits > 0 && digits < 10 && !text[digits] ? atoi(text) : 0;
}

static bool parse_setting(const char *word, const char *name, int *value) {
    if (strncmp(word, name, strlen(name)) != 0) return false;
    *value = parse_count(word + strlen(name));
    return true;
}

static struct command parse_command(const char *path) {
    char text[1024];
    struct command command = {0};
    read_text(path, text, sizeof text);
    for (char *word = strtok(text, " \t\n"); word; word = strtok(NULL, " \t\n")) {
        parse_setting(word, "run=", &command.run);
        parse_setting(word, "stop=", &command.stop);
        parse_setting(word, "grace=", &command.grace);
        parse_setting(word, "dump=", &command.dump);
        parse_setting(word, "save_timeout=", &command.save_timeout);
        parse_setting(word, "save=", &command.save);
    }
    return command;
}

/* A command comes by two ways, in either order. Its numbers only ever rise, so the higher is the newer. */
static struct command read_command(void) {
    struct command command = parse_command(path_of(COMMAND_FILE));
    struct command delivered = parse_command(path_of(DELIVERED_COMMAND));
    if (delivered.stop > command.stop) {
        command.stop = delivered.stop;
        command.grace = delivered.grace;
        command.save_timeout = delivered.save_timeout;
    }
    if (delivered.save > command.save) command.save = delivered.save;
    if (delivered.run > command.run) command.run = delivered.run;
    if (delivered.dump > command.dump) command.dump = delivered.dump;
    return command;
}

/* What a person has asked for, as in protocol/requests.py. */
static void answer_request(void) {
    static int last_stacks, last_profile;
    int stacks = 0, profile = 0, seconds = 0;
    char text[1024];
    read_text(path_of(REQUEST_FILE), text, sizeof text);
    for (char *word = strtok(text, " \t\n"); word; word = strtok(NULL, " \t\n")) {
        parse_setting(word, "stacks=", &stacks);
        parse_setting(word, "profile=", &profile);
        parse_setting(word, "seconds=", &seconds);
    }
    if (stacks && stacks != last_stacks) dump_stacks(last_stacks = stacks);
    if (profile && profile != last_profile) begin_profile(last_profile = profile, seconds);
    advance_profile();
}

static void publish_report(void) {
    write_report(&attempt, dumped);
    ring_doorbell();
}

static void prepend(const char *variable, const char *entry) {
    /* An empty entry would put the working directory on the path. */
    const char *own = getenv(variable) ? getenv(variable) : "";
    char *joined;
    if (asprintf(&joined, "%s%s%s", entry, *own ? ":" : "", own) > 0) setenv(variable, joined, true);
}

static void set_variables(void) {
    char number[16];
    snprintf(number, sizeof number, "%d", attempt.number);
    setenv(ATTEMPT_VARIABLE, number, true);
    setenv("PYTHONUNBUFFERED", "1", false);
    if (!options.hook) return;
    /* Either is enough, so a script may replace one of them. */
    prepend("PYTHONPATH", path_of(HOOK_DIR));
    prepend("LD_PRELOAD", path_of(PRELOAD_LIBRARY));
    setenv(ROOT_VARIABLE, root, true);
}

static _Noreturn void become_command(bool is_first) {
    /* It would have led its own session, so `kill 0` must not reach us. A terminal stays shared. */
    if (!isatty(STDIN_FILENO)) setsid();
    set_variables();
    sigaction(SIGCHLD, &inherited_sigchld, NULL);
    sigprocmask(SIG_SETMASK, &inherited_mask, NULL);
    /* Here, so that a volume that hangs holds up only this process. */
    if (is_first) fence_off_earlier_pods();
    char **argv = with_resume(options.argv, attempt.number);
    execvp(options.program ? options.program : argv[0], argv);
    int cause = errno;
    /* Without our prefix: this is the last line that the user needs to see. */
    dprintf(STDERR_FILENO, "cannot run %s: %s\n", options.argv[0], strerror(cause));
    _exit(cause == ENOENT ? 127 : 126);
}

static void enter_stopped(void) {
    phase = STOPPED;
    attempt.stopped = true;
    deadline = now() + options.wait_seconds;
    publish_report();
}

static void begin(int number, struct command command) {
    static int commands_run;
    remove_stats_files(false);
    forget_endings();
    clear_notes();
    saves_asked = command.save;
    unlink(path_of(RANK_EXITS));
    unlink(path_of(PROGRESS_FILE));
    make_progress_file();
    attempt = (struct attempt){.number = number, .exit_code = -1, .began_at = now()};
    attempt.oom_kills_before = oom_kills();
    attempt.can_restart = !options.program;
    child_code = 0;
    if (command.stop >= number) {
        enter_stopped();
        return;
    }
    phase = RUNNING;
    attempt.child = live_child = fork();
    if (live_child == 0) become_command(commands_run == 0);
    commands_run++;
    if (live_child < 0) {
        log_line("cannot start a process: %s", strerror(errno));
        exit(126);
    }
    publish_report();
}

static void enter_stopping(int save_seconds) {
    phase = STOPPING;
    attempt.stopping_at = now();
    publish_report(); /* first, so that the collector takes nothing that follows for a crash */
    begin_stop(save_seconds);
}

/* Never with 0: a trainer that saves and leaves when it is stopped has not finished. */
static _Noreturn void exit_unfinished(void) {
    publish_report();
    exit(child_code > 0 && (attempt.terminating || attempt.exit_code > 0) ? child_code : TERMINATED);
}

static void command_ended(int code) {
    live_child = 0;
    child_code = code;
    if (phase == STOPPING) return;
    note_exited_processes();
    if (code == 0 && (code = child_code = dropped_exit_code(oom_kills() > attempt.oom_kills_before)))
        log_line("the command exited with 0, but its last training process had failed with %d", code);
    attempt.exit_code = code;
    attempt.exited_at = now();
    publish_report();
    if (code == 0) delete_final_checkpoints();
    if (code == 0 || !attempt.can_restart) exit(code);
    phase = HOLDING;
    deadline = now() + options.hold_seconds;
}

static void reap(void) {
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;)
        if (pid == live_child) command_ended(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

static void handle(const siginfo_t *signal) {
    /* Our own SIGPIPE is not theirs, and a terminal has already signalled the whole group. */
    if (signal->si_signo == SIGCHLD || signal->si_pid == getpid() || signal->si_code == SI_KERNEL) return;
    /* An image may name another stop signal. With nobody to pass it to, it is meant for us. */
    bool is_stop_signal = signal->si_signo == SIGINT || signal->si_signo == SIGQUIT;
    if (signal->si_signo == SIGTERM || (is_stop_signal && !live_child)) {
        attempt.terminating = true;
        if (phase == RUNNING) enter_stopping(parse_count(getenv(SAVE_TIMEOUT_VARIABLE)));
    } else if (live_child) {
        kill(live_child, signal->si_signo);
    }
}

static void ask_for_save(int number) {
    struct processes list = list_processes();
    for (size_t i = 0; i < list.count; i++) write_lifecycle(list.all[i].pid, offsetof(struct lifecycle, save_asked), number);
    saves_asked = number;
}

static void apply_command(struct command command) {
    if (command.dump > dumped) {
        dump_stacks(command.dump);
        dumped = command.dump;
        publish_report();
        reap(); /* an exit during the dump was not caused by the stop */
    }
    if (phase == RUNNING && command.save > saves_asked) ask_for_save(command.save);
    bool is_over = command.stop >= attempt.number || command.run > attempt.number;
    if (is_over && phase < STOPPING) {
        log_line("stopping attempt %d", attempt.number);
        enter_stopping(command.save_timeout);
    }
    if (is_over && phase == STOPPING) limit_stop(command.save_timeout, command.grace);
    if (phase == STOPPED && command.run > attempt.number && attempt.can_restart && !attempt.terminating) {
        log_line("starting attempt %d", command.run);
        begin(command.run, command);
    }
}

static void advance(void) {
    if (phase == STOPPING && advance_stop(live_child)) {
        reap();
        if (attempt.terminating || !attempt.can_restart) exit_unfinished();
        if (!any_process_left()) enter_stopped();
    }
    if (phase != HOLDING && phase != STOPPED) return;
    if (attempt.terminating) exit_unfinished();
    if (now() >= deadline) {
        log_line("the operator has not asked for another attempt, so this container ends");
        exit_unfinished();
    }
}

static void exit_if_fenced(void) {
    if (access(path_of(FENCED), F_OK) != 0) return;
    kill_all(live_child);
    log_line("newer pods of this job have taken over the checkpoint volume, so this one ends");
    exit(128 + SIGKILL);
}

static _Noreturn void supervise(void) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &inherited_mask);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &inherited_sigchld);
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    struct command command = read_command();
    int first = parse_count(getenv(ATTEMPT_VARIABLE));
    if (first < command.run) first = command.run;
    begin(first > 0 ? first : 1, command);
    for (double reported_at = now();;) {
        siginfo_t signal;
        struct timespec tick = {.tv_nsec = phase == RUNNING ? IDLE_TICK_NS : RESTART_TICK_NS};
        if (sigtimedwait(&all, &signal, &tick) > 0) handle(&signal);
        exit_if_fenced();
        reap();
        apply_command(read_command());
        advance();
        answer_request();
        bound_progress_file();
        if (now() - reported_at >= REPORT_SECONDS) {
            reported_at = now();
            write_report(&attempt, dumped);
            if (phase == RUNNING) {
                note_exited_processes();
                remove_stats_files(true);
            }
        }
    }
}

static _Noreturn void enter(const char *program, char **argv) {
    options.program = program;
    options.argv = argv;
    restore_environment();
    if (is_entry_point()) supervise();
    execv(program, argv);
    dprintf(STDERR_FILENO, "cannot run %s: %s\n", program, strerror(errno));
    exit(126);
}

int main(int argc, char **argv) {
    static char self[PATH_MAX];
    if (argc > 1 && realpath(argv[0], self)) {
        char *folder = dirname(self);
        if (argc == 3 && strcmp(argv[1], "--install") == 0) {
            root = argv[2];
            return install(folder);
        }
        root = dirname(folder);
        if (argc == 2 && strcmp(argv[1], "--note-preload") == 0) return note_own_preload();
        if (argc > 3 && strcmp(argv[1], "--entry") == 0) enter(argv[2], argv + 3);
        for (char **word = argv + 1; *word; word++) {
            if (strcmp(*word, "--") == 0 && word[1]) {
                options.argv = word + 1;
                supervise();
            } else if (strcmp(*word, "--no-hook") == 0) {
                options.hook = false;
            } else if (!parse_setting(*word, "--hold=", &options.hold_seconds) &&
                       !parse_setting(*word, "--wait=", &options.wait_seconds)) {
                break;
            }
        }
    }
    fputs("usage: /PATH/launcher --install ROOT\n"
          "       ROOT/" LAUNCHER " [--no-hook] [--hold=SECONDS] [--wait=SECONDS] -- COMMAND...\n",
          stderr);
    return 2;
}
