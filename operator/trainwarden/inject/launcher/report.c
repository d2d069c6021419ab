/* Tells the collector what only this container can see: the attempt, its processes and its cgroup. */
#include "launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MAX_REPORTED_PROCESSES 1024
#define MUTEX_WAIT 128 /* FUTEX_WAIT_PRIVATE */
#define MUTEX_CONTENDED 2

static long long number_after(const char *label, const char *text) {
    const char *found = strstr(text, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : 0;
}

long oom_kills(void) {
    char text[1024];
    if (!read_text("/sys/fs/cgroup/memory.events", text, sizeof text))
        read_text("/sys/fs/cgroup/memory/memory.oom_control", text, sizeof text);
    return (long)number_after("\noom_kill ", text);
}

/* With cgroup v2, a privileged container sees the node's whole tree, and any other only its own part. */
static void read_cpu_stat(char *text, size_t size) {
    char groups[2048], path[1024];
    read_text("/proc/self/cgroup", groups, sizeof groups);
    const char *own = strncmp(groups, "0::", 3) == 0 ? groups + 3 : "";
    snprintf(path, sizeof path, "/sys/fs/cgroup%.*s/cpu.stat", (int)strcspn(own, "\n"), own);
    if (!read_text(path, text, size) && !read_text("/sys/fs/cgroup/cpu.stat", text, size))
        read_text("/sys/fs/cgroup/cpu/cpu.stat", text, size);
}

/* For how long its main thread has been ready to run without a CPU, or -1 if the kernel does not say. */
static double cpu_wait(pid_t pid) {
    char path[32], text[128];
    unsigned long long nanoseconds;
    snprintf(path, sizeof path, "/proc/%d/schedstat", pid);
    read_text(path, text, sizeof text);
    return sscanf(text, "%*u %llu", &nanoseconds) == 1 ? (double)nanoseconds / 1e9 : -1;
}

/* For a Python process whose hook cannot get the GIL: whether its main thread is in `pause`, or waits for a
 * mutex, with no timeout. The kernel tells an ancestor. */
static bool is_blocked_for_good(pid_t pid) {
    char path[32], text[256];
    long call;
    unsigned long long first, second, third, fourth;
    snprintf(path, sizeof path, "/proc/%d/syscall", pid);
    read_text(path, text, sizeof text);
    if (sscanf(text, "%ld %llx %llx %llx %llx", &call, &first, &second, &third, &fourth) != 5) return false;
#ifdef SYS_pause
    if (call == SYS_pause) return true;
#endif
    return (call == SYS_ppoll && !second && !third) ||
           (call == SYS_futex && second == MUTEX_WAIT && third == MUTEX_CONTENDED && !fourth);
}

static void report_process(FILE *report, const struct process *process) {
    clockid_t clock;
    struct timespec used = {0};
    if (clock_getcpuclockid(process->pid, &clock) == 0) clock_gettime(clock, &used);
    double cpu = (double)used.tv_sec + (double)used.tv_nsec / 1e9 +
                 (double)process->reaped_ticks / (double)sysconf(_SC_CLK_TCK);
    char path[32], io[512];
    snprintf(path, sizeof path, "/proc/%d/io", process->pid);
    bool has_io = read_text(path, io, sizeof io) > 0 || errno != EACCES;
    /* Only the second counts what is written through a mapping. */
    long long written = has_io ? number_after("wchar: ", io) + number_after("\nwrite_bytes: ", io) : -1;
    fprintf(report, "%d %c%s%s %.6f %lld %.3f\n", process->pid, process->state, process->is_python ? "p" : "",
            process->state == 'S' && is_blocked_for_good(process->pid) ? "b" : "", cpu, written,
            cpu_wait(process->pid));
}

void write_report(const struct attempt *attempt, int dumped) {
    unlink(path_of(LAUNCHER_REPORT ".new"));
    FILE *report = fopen(path_of(LAUNCHER_REPORT ".new"), "wxe");
    if (!report) return;
    fchmod(fileno(report), 0644);
    char cpu_stat[1024];
    read_cpu_stat(cpu_stat, sizeof cpu_stat);
    fprintf(report,
            "attempt=%d is_init=%d runs_once=%d child=%d exit_code=%d stopped=%d oom_kills=%ld dumped=%d "
            "began_at=%.6f exited_at=%.6f stopping_at=%.6f written_at=%.6f terminating=%d "
            "cpu_periods=%lld throttled_periods=%lld\n",
            attempt->number, getpid() == 1, !attempt->can_restart, attempt->child, attempt->exit_code, attempt->stopped,
            oom_kills() - attempt->oom_kills_before, dumped, attempt->began_at, attempt->exited_at,
            attempt->stopping_at, now(), attempt->terminating, number_after("nr_periods ", cpu_stat),
            number_after("nr_throttled ", cpu_stat));
    struct processes list = list_processes();
    int room = MAX_REPORTED_PROCESSES;
    for (size_t i = 0; i < list.count; i++)
        if (list.all[i].is_descendant && room-- > 0) report_process(report, &list.all[i]);
    if (fclose(report) == 0) rename(path_of(LAUNCHER_REPORT ".new"), path_of(LAUNCHER_REPORT));
}

void ring_doorbell(void) {
    /* Open for reading too, so that a missing collector means neither a wait nor SIGPIPE. */
    int fd = open(path_of(DOORBELL), O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) return;
    write_all(fd, "!", 1);
    close(fd);
}
