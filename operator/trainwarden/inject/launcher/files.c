/* Small file operations. None of them may stop the trainer, so most failures are ignored. */
#include "launcher.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* The collector empties the progress file long before this, unless it is dead. */
#define MAX_PROGRESS_BYTES (4 << 20)

const char *root;

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* A path below the root, valid until the call after next. */
const char *path_of(const char *format, ...) {
    static char paths[2][2 * PATH_MAX];
    static int turn;
    char *path = paths[turn ^= 1];
    int length = snprintf(path, PATH_MAX, "%.*s/", PATH_MAX - 2, root);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path + length, PATH_MAX, format, arguments);
    va_end(arguments);
    return path;
}

/* The start of a file, or "" if it cannot be read. */
size_t read_text(const char *path, char *text, size_t size) {
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);
    if (fd >= 0) close(fd);
    if (length < 0) length = 0;
    text[length] = '\0';
    return (size_t)length;
}

bool write_all(int fd, const char *bytes, size_t size) {
    while (size > 0) {
        ssize_t written = write(fd, bytes, size);
        if (written < 0 && errno == EINTR) continue;
        if (written <= 0) return false;
        bytes += written;
        size -= (size_t)written;
    }
    return true;
}

/* One line in the pod log, in one write, with no control characters. Returns its length. */
size_t log_line(const char *format, ...) {
    char line[1024] = PREFIX;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + strlen(PREFIX), sizeof line - strlen(PREFIX), format, arguments);
    va_end(arguments);
    size_t length = strlen(line);
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)line[i] < ' ' || line[i] == 0x7f) line[i] = '?';
    line[length++] = '\n';
    write_all(STDERR_FILENO, line, length);
    return length;
}

/* All at once, and readable by the collector, which may be another user. */
bool replace_file(const char *path, const char *text) {
    char staged[2 * PATH_MAX];
    snprintf(staged, sizeof staged, "%s.XXXXXX", path);
    int fd = mkostemp(staged, O_CLOEXEC);
    if (fd < 0) return false;
    fchmod(fd, 0644);
    bool is_written = write_all(fd, text, strlen(text));
    if (close(fd) == 0 && is_written && rename(staged, path) == 0) return true;
    int cause = errno;
    unlink(staged);
    errno = cause;
    return false;
}

void clear_notes(void) {
    DIR *folder = opendir(path_of(NOTES_DIR));
    if (!folder) return;
    for (struct dirent *entry; (entry = readdir(folder));) unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
}

/* Writable by all, since the trainer and the collector may be different users. */
void make_progress_file(void) {
    int fd = open(path_of(PROGRESS_FILE), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0) return;
    fchmod(fd, 0666);
    close(fd);
}

void bound_progress_file(void) {
    struct stat file;
    const char *path = path_of(PROGRESS_FILE);
    if (lstat(path, &file) == 0 && S_ISREG(file.st_mode) && file.st_blocks > MAX_PROGRESS_BYTES / 512 &&
        truncate(path, 0) != 0)
        unlink(path);
}
