/* Stops an attempt in order: the save, then the trainers, then whatever they depend on.
 *
 * Signalling everyone at once would end a trainer's DataLoader workers, its `tee` and its torchrun under it,
 * and signalling only the command would leave the signal with a shell. */
#include "launcher.h"

#include <limits.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_TRAINERS 1024
#define FLUSH_SECONDS 1.0 /* for a filter to pass on the last lines */

enum step { SAVING, TRAINERS, THE_REST, FILTERS };

/* Programs that run another, or wait. */
static const char *const WRAPPERS[] = {
    "sh",  "bash", "dash", "ash",  "zsh", "ksh",     "mksh", "busybox", "time",      "timeout",   "sleep", "xargs",
    "make", "uv",  "sudo", "su",   "flock", "runuser", "tini", "tini-static", "dumb-init", "catatonit", NULL,
};
/* Programs that pass a trainer's output on. */
static const char *const FILTER_NAMES[] = {"tee", "cat", "grep", "sed", "awk", "gawk", "mawk", "tr", "tail", "gzip", NULL};

static enum step step;
static double began_at, save_deadline, kill_deadline, step_began_at;
static pid_t trainers[MAX_TRAINERS];
static size_t trainer_count;

static bool has_signal(unsigned long set, int signal) { return set >> (signal - 1) & 1; }

static bool is_ours(const struct process *process) {
    return process->state != 'Z' && (process->is_descendant || getpid() == 1);
}

/* By its executable, since a script goes by its own name. */
static bool is_one_of(const struct process *process, const char *const *names) {
    char link[32], program[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/%d/exe", process->pid);
    if (readlink(link, program, sizeof program - 1) <= 0) return false;
    const char *name = strrchr(program, '/') ? strrchr(program, '/') + 1 : program;
    while (*names && strcmp(*names, name) != 0) names++;
    return *names;
}

/* ROLES if it has no hook. */
static enum role role_of(const struct process *process) {
    struct stats stats;
    struct lifecycle lifecycle;
    return read_lifecycle(process->pid, &stats, &lifecycle) ? (enum role)stats.role : ROLES;
}

static bool has_python_below(const struct process *process, struct processes list) {
    for (const struct process *each = list.all; each < list.all + list.count; each++)
        for (const struct process *above = each; (above = parent_of(above, list));)
            if (above == process && role_of(each) != ROLES) return true;
    return false;
}

/* Where no process is known to be a rank: each program that the wrappers have started. */
static bool may_train(const struct process *process, struct processes list) {
    if (role_of(process) != ROLES) return role_of(process) == PROGRAM && !has_python_below(process, list);
    if (is_one_of(process, WRAPPERS) || is_one_of(process, FILTER_NAMES)) return false;
    for (const struct process *above = process; (above = parent_of(above, list)) && above->is_descendant;)
        if (!is_one_of(above, WRAPPERS)) return false;
    return !has_python_below(process, list);
}

/* A process with no SIGTERM handler is left to a parent that has one: a Python program, or a
 * shell that can run its trap, having started it with `&`, which also has it ignore SIGQUIT. */
static const struct process *recipient_for(const struct process *trainer, struct processes list) {
    if (has_signal(trainer->caught, SIGTERM)) return trainer;
    for (const struct process *above = trainer; (above = parent_of(above, list)) && above->is_descendant;) {
        bool can_act = is_one_of(above, WRAPPERS) ? has_signal(trainer->ignored, SIGQUIT) : role_of(above) == PROGRAM;
        if (can_act && has_signal(above->caught, SIGTERM)) return above;
    }
    return trainer;
}

static bool is_trainer(pid_t pid) {
    for (size_t i = 0; i < trainer_count; i++)
        if (trainers[i] == pid) return true;
    return false;
}

static void terminate(pid_t pid) {
    kill(pid, SIGTERM);
    kill(pid, SIGCONT);
}

static void signal_trainers(struct processes list) {
    const struct process *end = list.all + list.count;
    bool has_ranks = false;
    for (const struct process *each = list.all; each < end; each++)
        has_ranks |= each->is_descendant && each->state != 'Z' && role_of(each) == RANK;
    trainer_count = 0;
    for (const struct process *each = list.all; each < end && trainer_count < MAX_TRAINERS; each++) {
        if (!each->is_descendant || each->state == 'Z') continue;
        if (has_ranks ? role_of(each) != RANK : !may_train(each, list)) continue;
        const struct process *recipient = recipient_for(each, list);
        if (!is_trainer(recipient->pid)) trainers[trainer_count++] = recipient->pid;
        /* Or a shell would go on to its next command, as if the training had ended. */
        for (const struct process *above = recipient; (above = parent_of(above, list)) && above->is_descendant;)
            if (is_one_of(above, WRAPPERS)) kill(above->pid, SIGSTOP);
    }
    for (size_t i = 0; i < trainer_count; i++) terminate(trainers[i]);
}

/* Tells every hook, and says whether one is about to save, or is writing and would die of SIGTERM. */
static bool ask_to_save(struct processes list) {
    bool is_saving = false;
    for (const struct process *each = list.all; each < list.all + list.count; each++) {
        struct stats stats;
        struct lifecycle lifecycle;
        if (!each->is_descendant || !read_lifecycle(each->pid, &stats, &lifecycle)) continue;
        bool wants_save = save_deadline > began_at;
        if (!lifecycle.stop_asked && (wants_save || stats.role == SUPERVISOR))
            write_lifecycle(each->pid, offsetof(struct lifecycle, stop_asked), 1);
        if (!strchr("ZTt", each->state))
            is_saving |= lifecycle.can_save || (lifecycle.is_writing && !has_signal(each->caught, SIGTERM));
    }
    return is_saving;
}

static void report_timeout(void) {
    char message[256], note[384];
    snprintf(message, sizeof message,
             "The save before the stop had not finished after %.0f s, and was given up. Earlier checkpoints are "
             "untouched. Raise checkpoints.saveTimeout.",
             save_deadline - began_at);
    snprintf(note, sizeof note, "{\"reason\": \"SaveTimedOut\", \"message\": \"%s\"}", message);
    log_line("%s", message);
    replace_file(path_of(NOTES_DIR "/failure"), note);
}

static void signal_rest(struct processes list, bool filters) {
    for (const struct process *each = list.all; each < list.all + list.count; each++)
        if (is_ours(each) && is_one_of(each, FILTER_NAMES) == filters) terminate(each->pid);
}

static void enter(enum step next) {
    step = next;
    step_began_at = now();
}

void begin_stop(int save_seconds) {
    enter(SAVING);
    began_at = step_began_at;
    save_deadline = began_at + save_seconds;
    kill_deadline = INFINITY; /* the kubelet has its own */
}

/* The operator may know that a job which has had SIGTERM can no longer save. */
void limit_stop(int save_seconds, int grace_seconds) {
    if (began_at + save_seconds < save_deadline) save_deadline = began_at + save_seconds;
    if (now() + grace_seconds < kill_deadline) kill_deadline = now() + grace_seconds;
}

/* True once no process is left to wait for. Any others have then had SIGKILL. */
bool advance_stop(pid_t child) {
    struct processes list = list_processes();
    const struct process *end = list.all + list.count;
    if (step == SAVING) {
        bool is_saving = ask_to_save(list);
        if (is_saving && now() < save_deadline) return false;
        if (is_saving && save_deadline > began_at) report_timeout();
        signal_trainers(list);
        enter(TRAINERS);
    }
    bool has_trainers = false, has_others = child != 0;
    for (const struct process *each = list.all; each < end; each++) {
        has_trainers |= each->state != 'Z' && is_trainer(each->pid);
        /* What `kubectl exec` started is not waited for. */
        has_others |= each->is_descendant && each->state != 'Z' && !has_signal(each->ignored, SIGTERM);
    }
    if (step == TRAINERS && !has_trainers) {
        if (list.count == 0 && child) terminate(child); /* /proc is not ours to read */
        signal_rest(list, false);
        enter(THE_REST);
    } else if (step == THE_REST && now() >= step_began_at + FLUSH_SECONDS && !child) {
        signal_rest(list, true);
        enter(FILTERS);
    }
    bool is_done = step >= THE_REST && !has_others;
    if (is_done || now() >= kill_deadline) kill_all(child);
    return is_done;
}
