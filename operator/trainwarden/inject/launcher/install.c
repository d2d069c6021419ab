/* `launcher --install ROOT`: copies the launcher, the hook and the library from our image into the pod's shared volume. */
#include "launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static size_t source_length;

static bool make_dir(const char *path) { return mkdir(path, 0777) == 0 || errno == EEXIST; }

static bool copy_file(const char *from, const char *to, mode_t mode) {
    int source = open(from, O_RDONLY), target = open(to, O_WRONLY | O_CREAT | O_TRUNC, mode);
    char block[65536];
    ssize_t size = -1;
    if (source >= 0 && target >= 0)
        while ((size = read(source, block, sizeof block)) > 0 && write_all(target, block, (size_t)size)) {
        }
    if (source >= 0) close(source);
    if (target >= 0) close(target);
    return size == 0;
}

static int copy_entry(const char *from, const struct stat *file, int kind, struct FTW *position) {
    (void)file;
    if (strcmp(from + position->base, "__pycache__") == 0) return FTW_SKIP_SUBTREE;
    const char *to = path_of(SHARED_DIR "%s", from + source_length);
    return (kind == FTW_D ? make_dir(to) : copy_file(from, to, 0644)) ? FTW_CONTINUE : FTW_STOP;
}

int install(const char *source_dir) {
    /* The launcher is put in place last. So if it is there, this is a restarted collector beside a
     * running trainer, and there is nothing to do. */
    if (access(path_of(LAUNCHER), F_OK) == 0) return 0;

    char hook[PATH_MAX + 16], launcher[PATH_MAX + 16], preload[PATH_MAX + 16];
    snprintf(hook, sizeof hook, "%s/hook", source_dir);
    snprintf(launcher, sizeof launcher, "%s/launcher", source_dir);
    snprintf(preload, sizeof preload, "%s/preload.so", source_dir);
    source_length = strlen(source_dir);
    umask(0);
    make_progress_file();
    if (make_dir(path_of(STATS_DIR)) && make_dir(path_of(STATE_DIR)) && make_dir(path_of(NOTES_DIR)) &&
        (mkfifo(path_of(DOORBELL), 0666) == 0 || errno == EEXIST) &&
        nftw(hook, copy_entry, 8, FTW_ACTIONRETVAL) == 0 && copy_file(preload, path_of(PRELOAD_LIBRARY), 0755) &&
        copy_file(launcher, path_of(LAUNCHER ".new"), 0755) &&
        rename(path_of(LAUNCHER ".new"), path_of(LAUNCHER)) == 0)
        return 0;
    log_line("cannot install from %s into %s: %s", source_dir, root, strerror(errno));
    return 1;
}
