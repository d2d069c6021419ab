/* The trainer's processes. Groups and sessions say nothing here: torchrun gives each rank its own. */
#include "launcher.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* A /proc of another PID namespace would show other processes under our own PIDs. */
static bool proc_is_ours(void) {
    char link[16] = "";
    return readlink("/proc/self", link, sizeof link - 1) > 0 && atoi(link) == getpid();
}

static bool read_process(pid_t pid, struct process *process) {
    char path[32], text[1024];
    unsigned long long user, system;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    read_text(path, text, sizeof text);
    const char *after_name = strrchr(text, ')');
    *process = (struct process){.pid = pid};
    if (!after_name || sscanf(after_name,
                              ") %c %d %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %llu %llu"
                              " %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %lu %lu",
                              &process->state, &process->parent, &user, &system, &process->ignored,
                              &process->caught) != 6)
        return false;
    process->reaped_ticks = user + system;
    process->is_python = strstr(text, " (python") != NULL;
    return true;
}

static int by_pid(const void *a, const void *b) {
    return ((const struct process *)a)->pid - ((const struct process *)b)->pid;
}

struct process *parent_of(const struct process *process, struct processes list) {
    struct process key = {.pid = process->parent};
    return bsearch(&key, list.all, list.count, sizeof key, by_pid);
}

static void mark_descendants(struct processes list) {
    pid_t self = getpid();
    for (bool changed = true; changed;) {
        changed = false;
        for (struct process *each = list.all; each < list.all + list.count; each++) {
            const struct process *parent = parent_of(each, list);
            if (!each->is_descendant && (each->parent == self || (parent && parent->is_descendant)))
                each->is_descendant = changed = true;
        }
    }
}

/* Every visible process except the launcher, valid until the next call. */
struct processes list_processes(void) {
    static struct processes list;
    static size_t capacity;
    list.count = 0;
    DIR *proc = proc_is_ours() ? opendir("/proc") : NULL;
    if (!proc) return list;
    pid_t self = getpid();
    for (struct dirent *entry; (entry = readdir(proc));) {
        pid_t pid = atoi(entry->d_name);
        if (pid <= 0 || pid == self) continue;
        if (list.count == capacity) {
            struct process *larger = reallocarray(list.all, capacity + 256, sizeof *larger);
            if (!larger) break;
            list.all = larger;
            capacity += 256;
        }
        list.count += read_process(pid, &list.all[list.count]);
    }
    closedir(proc);
    if (list.count > 0) {
        qsort(list.all, list.count, sizeof *list.all, by_pid);
        mark_descendants(list);
    }
    return list;
}

/* As PID 1, the whole container. Otherwise the PID namespace is shared, so only our own descendants. */
void kill_all(pid_t child) {
    if (getpid() == 1) {
        kill(-1, SIGKILL);
        return;
    }
    if (child > 0) kill(child, SIGKILL);
    struct processes list = list_processes();
    for (size_t i = 0; i < list.count; i++)
        if (list.all[i].is_descendant && list.all[i].pid != child) kill(list.all[i].pid, SIGKILL);
}

bool any_process_left(void) {
    /* Orphans come to us, so no children means no descendants. */
    siginfo_t ignored;
    if (waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0) return true;
    if (getpid() != 1) return false;
    struct processes list = list_processes(); /* what `kubectl exec` started */
    for (size_t i = 0; i < list.count; i++)
        if (list.all[i].state != 'Z') return true;
    return false;
}
