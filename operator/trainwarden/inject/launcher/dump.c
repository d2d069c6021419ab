/* Writes the stacks of every Python process to the pod log.
 *
 * The hook's own thread is asked first, since it reads stacks while it holds the GIL, which is always
 * safe. If it cannot get the GIL, a signal makes faulthandler do without. That can crash a process whose
 * frames are changing, so it is kept for one in which a single call has held the GIL for long. The signal
 * goes to that thread alone, so that no system call of the user's is interrupted. */
#include "launcher.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DUMP_SIGNAL SIGURG /* ignored by default, so harmless if the handler is gone */
#define ANSWER_SECONDS 0.6
#define HELD_SECONDS 5 /* busy threads that share the GIL can keep it from ours for a second */
#define MAX_TARGETS 256
#define MAX_FRAMES 60
#define MAX_OTHER_FRAMES 6
#define MAX_OTHER_THREADS 4

struct target {
    struct process process;
    struct stats stats;
    int fd;
    bool answered;
    double ran_at; /* when the hook's thread was last known to have the GIL */
    off_t size;
};

static const char *const role_names[ROLES] = {"program", "rank", "supervisor", "loader", "helper"};
static size_t bytes_logged;

static bool has_room(void) { return bytes_logged < MAX_DUMP_BYTES - 4096; }

static bool is_stopped(const struct target *target) {
    return target->process.state == 'T' || target->process.state == 't';
}

static bool signal_hook(const struct target *target, int signal) {
    return syscall(SYS_tgkill, target->process.pid, (pid_t)target->stats.watcher_id, signal) == 0;
}

static bool may_answer(const struct target *target) {
    return !target->answered && !is_stopped(target) && (signal_hook(target, 0) || errno != ESRCH);
}

static size_t ask(struct target *targets, double request) {
    struct processes list = list_processes();
    size_t count = 0;
    for (size_t i = 0; i < list.count && count < MAX_TARGETS; i++) {
        if (!list.all[i].is_descendant || list.all[i].state == 'Z') continue;
        struct target target = {.process = list.all[i], .fd = open_stats(list.all[i].pid), .ran_at = now()};
        if (target.fd < 0) continue;
        if (read_stats(target.fd, &target.stats) && ftruncate(target.fd, STATS_BYTES) == 0 &&
            pwrite(target.fd, &request, sizeof request, offsetof(struct stats, dump_asked)) > 0)
            targets[count++] = target;
        else
            close(target.fd);
    }
    return count;
}

static bool is_held(const struct target *target) { return now() - target->ran_at >= HELD_SECONDS; }

static bool is_worth_waiting(struct target *targets, size_t count, double request, double waited) {
    bool any = false;
    for (struct target *target = targets; target < targets + count; target++) {
        struct stats stats;
        if (!target->answered && read_stats(target->fd, &stats)) {
            if (stats.sampled_at > 0) target->ran_at = stats.sampled_at;
            if ((target->answered = stats.dump_done == request)) target->stats = stats;
        }
        any |= may_answer(target) && (waited < ANSWER_SECONDS || !is_held(target));
    }
    return any && waited < HELD_SECONDS + ANSWER_SECONDS;
}

/* A program that closed the hook's descriptor may have a file of its own under that number by now. */
static bool still_has_stats_file(const struct target *target) {
    char path[64];
    struct stat ours, theirs;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", target->process.pid, (int)target->stats.file_descriptor);
    return fstat(target->fd, &ours) == 0 && stat(path, &theirs) == 0 && ours.st_ino == theirs.st_ino &&
           ours.st_dev == theirs.st_dev;
}

static bool has_finished_writing(struct target *target) {
    off_t before = target->size;
    target->size = lseek(target->fd, 0, SEEK_END);
    return target->size > STATS_BYTES && target->size == before;
}

static void insist(struct target *targets, size_t count) {
    bool signalled[MAX_TARGETS], finished = true;
    for (size_t i = 0; i < count; i++) {
        const struct target *target = &targets[i];
        signalled[i] = may_answer(target) && is_held(target) && still_has_stats_file(target) &&
                       signal_hook(target, DUMP_SIGNAL);
        finished &= !signalled[i];
    }
    for (double deadline = now() + ANSWER_SECONDS; !finished && now() < deadline;) {
        usleep(30000);
        finished = true;
        for (size_t i = 0; i < count; i++) finished &= !signalled[i] || has_finished_writing(&targets[i]);
    }
}

/* From faulthandler's format: the frames of the given thread, or else of all the others. */
static void say_frames(const char *text, unsigned long thread, bool others) {
    int frames_left = 0, threads_left = MAX_OTHER_THREADS;
    for (const char *line = text, *end; has_room() && (end = strchr(line, '\n')); line = end + 1) {
        if (strncmp(line, "Thread 0x", 9) == 0) {
            bool is_other = strtoul(line + 9, NULL, 16) != thread;
            frames_left = 0;
            if (!others && !is_other) frames_left = MAX_FRAMES;
            if (others && is_other && threads_left-- > 0) {
                frames_left = MAX_OTHER_FRAMES;
                bytes_logged += log_line("  another thread:");
            }
        } else if (strncmp(line, "  File ", 7) != 0) {
            frames_left = 0;
        } else if (frames_left-- > 0) {
            bytes_logged += log_line("%s%.*s", others ? "  " : "", (int)(end - line), line);
        }
    }
}

static const char *activity(const struct target *target, bool has_stack) {
    if (is_stopped(target)) return "stopped by a signal";
    if (!target->answered) return has_stack ? "holding the GIL" : "not answering";
    if (target->stats.waiting == FOR_RANKS) return "waiting for other ranks";
    return target->stats.waiting == FOR_DATA ? "waiting for data" : "in its own code";
}

static void say_target(const struct target *target, int number) {
    static char text[256 * 1024];
    ssize_t length = pread(target->fd, text, sizeof text - 1, STATS_BYTES);
    text[length > 0 ? length : 0] = '\0';
    enum role role = (enum role)target->stats.role;
    char rank[16] = "";
    if (target->stats.rank >= 0 && (role == RANK || role == PROGRAM))
        snprintf(rank, sizeof rank, " %d", (int)target->stats.rank);
    bytes_logged += log_line("dump %d: %s%s (pid %d, parent %d) is %s", number, role_names[role], rank,
                      target->process.pid, target->process.parent, activity(target, length > 0));
    say_frames(text, (unsigned long)target->stats.thread_id, false);
    if (role == RANK || role == PROGRAM) say_frames(text, (unsigned long)target->stats.thread_id, true);
}

void dump_stacks(int number) {
    static struct target targets[MAX_TARGETS];
    size_t count = ask(targets, number);
    for (double asked = now(); is_worth_waiting(targets, count, number, now() - asked);) usleep(10000);
    insist(targets, count);

    bytes_logged = 0;
    write_all(STDERR_FILENO, "\n", 1); /* a progress bar leaves its line open */
    /* The ranks come first, in case there is no room for all. */
    static const enum role order[ROLES] = {RANK, PROGRAM, SUPERVISOR, LOADER, HELPER};
    for (int turn = 0; turn < ROLES; turn++)
        for (size_t i = 0; i < count && has_room(); i++)
            if ((enum role)targets[i].stats.role == order[turn]) say_target(&targets[i], number);
    log_line("dump %d: end%s", number, !has_room() ? ", cut short" : count ? "" : ", no Python process has the hook");
    for (size_t i = 0; i < count; i++) close(targets[i].fd);
}
