/* Starts the launcher for a trainer with no `command`, whose entry point only the container runtime knows.
 *
 * Its LD_PRELOAD names our library, which runs the launcher in place of the first program that loads it.
 * A pod's variable replaces the image's, so an init container from that image has noted the image's own. */
#include "launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int note_own_preload(void) {
    const char *own = getenv("LD_PRELOAD") ? getenv("LD_PRELOAD") : "";
    int fd = open(path_of(OWN_PRELOAD), O_WRONLY | O_CREAT | O_TRUNC, 0644);
    if (fd >= 0 && fchmod(fd, 0644) == 0 && write_all(fd, own, strlen(own))) return 0;
    log_line("cannot write %s: %s", path_of(OWN_PRELOAD), strerror(errno));
    return 1;
}

void restore_environment(void) {
    static char own[65536];
    unsetenv(ENTRY_VARIABLE);
    if (read_text(path_of(OWN_PRELOAD), own, sizeof own))
        setenv("LD_PRELOAD", own, true);
    else
        unsetenv("LD_PRELOAD");
}

/* Not a probe, a `kubectl exec`, or one of the many children of an entry point that is linked statically.
 * An init that is linked so has only one, though. */
bool is_entry_point(void) {
    static const char *const inits[] = {"tini", "catatonit", "dumb-init", "docker-init"};
    if (getpid() == 1) return true;
    if (getppid() != 1 || access(path_of(LAUNCHER_REPORT), F_OK) == 0) return false;
    char parent[32];
    read_text("/proc/1/comm", parent, sizeof parent);
    for (size_t i = 0; i < sizeof inits / sizeof *inits; i++)
        if (strstr(parent, inits[i])) return true;
    return false;
}
