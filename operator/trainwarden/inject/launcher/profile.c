/* Asks the hook in each rank for a profile, and copies the answers to the pod log without waiting for them. */
#include "launcher.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_PROFILED 64
#define LATE_SECONDS 3

static struct {
    int number; /* 0 while none is being taken */
    double deadline;
    pid_t pids[MAX_PROFILED];
    size_t count;
} profile;

static const char *answer_of(pid_t pid) { return path_of(PROFILE_PREFIX "%d", pid); }

static void ask_all(enum role role, int seconds) {
    const double request[] = {seconds, profile.number};
    struct processes list = list_processes();
    for (size_t i = 0; i < list.count && profile.count < MAX_PROFILED; i++) {
        pid_t pid = list.all[i].pid;
        int fd = list.all[i].is_descendant && list.all[i].state != 'Z' ? open_stats(pid) : -1;
        if (fd < 0) continue;
        struct stats stats;
        if (read_stats(fd, &stats) && (enum role)stats.role == role) {
            unlink(answer_of(pid));
            if (pwrite(fd, request, sizeof request, PROFILE_SLOT * sizeof(double)) > 0)
                profile.pids[profile.count++] = pid;
        }
        close(fd);
    }
}

static void finish(const char *remark) {
    static char text[256 * 1024];
    size_t bytes_logged = 0, answers = 0;
    write_all(STDERR_FILENO, "\n", 1); /* a progress bar leaves its line open */
    for (size_t i = 0; i < profile.count; i++) {
        answers += read_text(answer_of(profile.pids[i]), text, sizeof text) > 0;
        unlink(answer_of(profile.pids[i]));
        /* Each process gets an equal part, and its heaviest stacks come first. */
        size_t limit = bytes_logged + (MAX_PROFILE_BYTES - 2048 * MAX_PROFILED) / profile.count;
        for (const char *line = text, *end; bytes_logged < limit && (end = strchr(line, '\n')); line = end + 1)
            bytes_logged += log_line("profile %d: %d %.*s", profile.number, profile.pids[i], (int)(end - line), line);
    }
    if (!profile.count) remark = ", no Python process has the hook";
    if (!*remark && answers < profile.count) remark = ", not every process answered";
    log_line("profile %d: end%s", profile.number, remark);
    profile.number = 0;
}

void begin_profile(int number, int seconds) {
    if (profile.number) finish(", replaced by another");
    seconds = seconds < 1 ? 1 : seconds > MAX_PROFILE_SECONDS ? MAX_PROFILE_SECONDS : seconds;
    profile.number = number;
    profile.deadline = now() + seconds + LATE_SECONDS;
    profile.count = 0;
    ask_all(RANK, seconds);
    if (!profile.count) ask_all(PROGRAM, seconds);
}

void advance_profile(void) {
    if (!profile.number) return;
    size_t answers = 0;
    while (answers < profile.count && access(answer_of(profile.pids[answers]), F_OK) == 0) answers++;
    if (answers == profile.count || now() >= profile.deadline) finish("");
}
