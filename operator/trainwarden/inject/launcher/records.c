/* The files that the hook keeps, one for each Python process, named by its PID. */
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
/* A failed rank's record says why, and is kept while its supervisor winds down. */
#define FAILURE_SECONDS 120

int open_record(pid_t pid) {
    return open(path_of(RECORDS_DIR "/%d", pid), O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
}

static bool within(double value, double low, double high) { return value >= low && value < high; }

/* False unless every number is safe to convert to an integer. */
bool read_record(int fd, struct record *record) {
    return pread(fd, record, sizeof *record, 0) == sizeof *record && within(record->role, 0, ROLES) &&
           within(record->rank, -1, 1e9) && within(record->watcher_id, 0, 1e9) &&
           within(record->thread_id, 0, 1e18) && within(record->file_descriptor, 0, 1e9);
}

bool read_life(pid_t pid, struct record *record, struct life *life) {
    int fd = open_record(pid);
    if (fd < 0) return false;
    bool is_read = read_record(fd, record) && pread(fd, life, sizeof *life, LIFE_SLOT * sizeof(double)) == sizeof *life;
    close(fd);
    return is_read && within(life->exit_status, 0, 257);
}

/* `offset` is that of a field of `struct life`. */
void write_life(pid_t pid, size_t offset, double value) {
    int fd = open_record(pid);
    if (fd < 0) return;
    if (lseek(fd, (off_t)(LIFE_SLOT * sizeof value + offset), SEEK_SET) > 0)
        write_all(fd, (const char *)&value, sizeof value);
    close(fd);
}

static bool is_alive(pid_t pid) { return pid > 0 && (kill(pid, 0) == 0 || errno != ESRCH); }

void note_dead_records(void) {
    DIR *folder = opendir(path_of(RECORDS_DIR));
    if (!folder) return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        struct record record;
        struct life life;
        pid_t pid = atoi(entry->d_name);
        if (!is_alive(pid) && read_life(pid, &record, &life)) note_ending(&record, &life);
    }
    closedir(folder);
}

static bool is_stale(pid_t pid) {
    if (is_alive(pid)) return false;
    struct record record;
    int fd = open_record(pid);
    bool is_recent = fd >= 0 && read_record(fd, &record) && within(now() - record.sampled_at, 0, STALE_SECONDS);
    if (fd >= 0) close(fd);
    return !is_recent;
}

void remove_records(bool only_stale) {
    struct stat exits;
    if (only_stale && stat(path_of(RANK_EXITS), &exits) == 0 &&
        within(difftime(time(NULL), exits.st_mtime), -FAILURE_SECONDS, FAILURE_SECONDS))
        return;
    DIR *folder = opendir(path_of(RECORDS_DIR));
    if (!folder) return;
    for (struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && (!only_stale || is_stale(atoi(entry->d_name))))
            unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
}
