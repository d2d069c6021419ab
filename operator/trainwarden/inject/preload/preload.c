/* Loaded by LD_PRELOAD into the trainer's programs. It puts the hook back on a Python's PYTHONPATH, whatever
 * a script has set that to, and notes that Python's exit code. It overrides no function.
 *
 * It is linked against no C library, and uses the one that the program has, be that glibc or musl. */
#include "../launcher/launcher.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A program that has no C library must still load. */
#pragma weak asprintf
#pragma weak calloc
#pragma weak close
#pragma weak environ
#pragma weak execve
#pragma weak free
#pragma weak getpid
#pragma weak on_exit
#pragma weak open
#pragma weak pwrite
#pragma weak read
#pragma weak readlink
#pragma weak setenv

#define MAX_COMMAND_BYTES (8 << 20)

/* AddressSanitizer refuses to start behind any other preloaded library. */
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

/* What follows `start` in `text`, or NULL. */
static const char *after(const char *start, const char *text) {
    while (*start && *start == *text) start++, text++;
    return *start ? NULL : text;
}

/* Not getenv, of which Bash has its own. */
static const char *variable(const char *name_and_sign) {
    for (char **each = environ; each && *each; each++)
        if (after(name_and_sign, *each)) return after(name_and_sign, *each);
    return NULL;
}

static void attach_hook(const char *root_dir) {
    const char *own = variable("PYTHONPATH=") ? variable("PYTHONPATH=") : "";
    char *hook, *path;
    if (asprintf(&hook, "%s/" HOOK_DIR, root_dir) < 0) return;
    const char *rest = after(hook, own);
    if (!(rest && (!*rest || *rest == ':')) && asprintf(&path, "%s%s%s", hook, *own ? ":" : "", own) > 0) {
        setenv("PYTHONPATH", path, true);
        free(path);
    }
    free(hook);
}

/* Python does not tell its own exit handlers the code, and a shell may drop it. */
static void note_exit(int code, void *stats_dir) {
    char *path;
    if (asprintf(&path, "%s/%d", (const char *)stats_dir, getpid()) < 0) return;
    int fd = open(path, O_WRONLY | O_NONBLOCK | O_NOFOLLOW);
    double status = (code & 0xff) + 1;
    if (fd >= 0 && pwrite(fd, &status, sizeof status, EXIT_SLOT * sizeof status) > 0) close(fd);
    free(path);
}

/* Returns only if it fails, and the program then runs unwatched. */
static void run_launcher(const char *root_dir, char *program) {
    char *command = calloc(MAX_COMMAND_BYTES + 1, 1);
    int fd = command ? open("/proc/self/cmdline", O_RDONLY) : -1;
    size_t size = 0, count = 0;
    for (ssize_t more; fd >= 0 && (more = read(fd, command + size, MAX_COMMAND_BYTES - size)) > 0;)
        size += (size_t)more;
    if (fd >= 0) close(fd);
    char **words = size && size < MAX_COMMAND_BYTES ? calloc(size + 4, sizeof *words) : NULL;
    if (words && asprintf(&words[count++], "%s/" LAUNCHER, root_dir) > 0) {
        words[count++] = "--entry";
        words[count++] = program;
        for (size_t at = 0; at < size; at++)
            if (at == 0 || !command[at - 1]) words[count++] = command + at;
        execve(words[0], words, environ);
    }
    free(words);
    free(command);
}

__attribute__((constructor)) static void start(void) {
    static char program[PATH_MAX];
    if (!asprintf || !&environ || readlink("/proc/self/exe", program, sizeof program - 1) <= 0) return;
    const char *root_dir = variable(ROOT_VARIABLE "="), *name = program;
    if (!root_dir || (after(root_dir, program) && after("/" LAUNCHER, after(root_dir, program)))) return;
    if (variable(ENTRY_VARIABLE "=")) return run_launcher(root_dir, program);
    for (const char *each = program; *each; each++)
        if (*each == '/') name = each + 1;
    if (!after("python", name)) return;
    attach_hook(root_dir);
    static char *stats_dir;
    if (on_exit && asprintf(&stats_dir, "%s/" STATS_DIR, root_dir) > 0) on_exit(note_exit, stats_dir); /* not in musl */
}
