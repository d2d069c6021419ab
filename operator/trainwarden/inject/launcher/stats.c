/* The hook's stats files: one for each Python process, named by its PID. */
#include "launcher.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Long enough for the collector to have read a dead process's last numbers. */
#define STALE_SECONDS 10
/* A failed rank's stats file says why, and is kept while its supervisor winds down. */
#define FAILURE_SECONDS 120

int open_stats(pid_t pid) {
    return open(path_of(STATS_DIR "/%d", pid), O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
}

static bool within(double value, double low, double high) { return value >= low && value < high; }

/* False unless every number is safe to convert to an integer. */
bool read_stats(int fd, struct stats *stats) {
    return pread(fd, stats, sizeof *stats, 0) == sizeof *stats && within(stats->role, 0, ROLES) &&
           within(stats->rank, -1, 1e9) && within(stats->watcher_id, 0, 1e9) &&
           within(stats->thread_id, 0, 1e18) && within(stats->file_descriptor, 0, 1e9);
}

bool read_lifecycle(pid_t pid, struct stats *stats, struct lifecycle *lifecycle) {
    int fd = open_stats(pid);
    if (fd < 0) return false;
    bool is_read = read_stats(fd, stats) && pread(fd, lifecycle, sizeof *lifecycle, LIFECYCLE_SLOT * sizeof(double)) == sizeof *lifecycle;
    close(fd);
    return is_read && within(lifecycle->exit_status, 0, 257);
}

/* `offset` is that of a field of `struct lifecycle`. */
void write_lifecycle(pid_t pid, size_t offset, double value) {
    int fd = open_stats(pid);
    if (fd < 0) return;
    if (lseek(fd, (off_t)(LIFECYCLE_SLOT * sizeof value + offset), SEEK_SET) > 0)
        write_all(fd, (const char *)&value, sizeof value);
    close(fd);
}

static bool is_alive(pid_t pid) { return pid > 0 && (kill(pid, 0) == 0 || errno != ESRCH); }

void note_exited_processes(void) {
    DIR *folder = opendir(path_of(STATS_DIR));
    if (!folder) return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        struct stats stats;
        struct lifecycle lifecycle;
        pid_t pid = atoi(entry->d_name);
        if (!is_alive(pid) && read_lifecycle(pid, &stats, &lifecycle)) note_ending(&stats, &lifecycle);
    }
    closedir(folder);
}

static bool is_stale(pid_t pid) {
    if (is_alive(pid)) return false;
    struct stats stats;
    int fd = open_stats(pid);
    bool is_recent = fd >= 0 && read_stats(fd, &stats) && within(now() - stats.sampled_at, 0, STALE_SECONDS);
    if (fd >= 0) close(fd);
    return !is_recent;
}

void remove_stats_files(bool only_stale) {
    struct stat exits;
    if (only_stale && stat(path_of(RANK_EXITS), &exits) == 0 &&
        within(difftime(time(NULL), exits.st_mtime), -FAILURE_SECONDS, FAILURE_SECONDS))
        return;
    DIR *folder = opendir(path_of(STATS_DIR));
    if (!folder) return;
    for (struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && (!only_stale || is_stale(atoi(entry->d_name))))
            unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
}
