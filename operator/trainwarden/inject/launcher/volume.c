/* What is read from and written to the checkpoint volume just before the command starts, and after it. */
#include "launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_RESUME_ARGUMENTS 1024
#define MAX_ENTRIES 20000
#define REFERENCE "$(" RESUME_VARIABLE ")"

static const char *const TEXT_SUFFIXES[] = {".log", ".out", ".err", ".txt", ".csv", ".tsv", ".json", ".jsonl",
                                            ".yaml", ".yml", NULL};

static time_t run_began_at;
static int entries_left;
static char links_folder[PATH_MAX];

static void make_folders(const char *path) {
    char partial[PATH_MAX];
    snprintf(partial, sizeof partial, "%s/", path);
    for (char *slash = partial; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(partial, 0777);
        *slash = '/';
    }
}

/* Pods on a node that is cut off cannot be told anything, except through the volume that they still write to. */
void fence_off_earlier_pods(void) {
    const char *index = getenv(INDEX_VARIABLE), *placed = getenv(PLACED_VARIABLE);
    if (!index || !placed || !getenv(FENCE_VARIABLE)) return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" FENCE_PREFIX "%s", index, placed);
    make_folders(index);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0644);
    if (fd < 0 ? errno != EEXIST : close(fd) != 0) /* every worker does this, and a bucket uploads on close */
        log_line("cannot write %s, so earlier pods on a lost node may still write to the volume: %s", path, strerror(errno));
    sleep(FENCE_WAIT_SECONDS);
}

static bool is_log(const char *name) {
    const char *suffix = strrchr(name, '.');
    for (const char *const *each = TEXT_SUFFIXES; suffix && *each; each++)
        if (strcmp(suffix, *each) == 0) return !strstr(name, "ckpt") && !strstr(name, "checkpoint");
    return strstr(name, "tfevents") || strcmp(name, "wandb") == 0 || strstr(name, "cache");
}

static int look_at(const char *path, const struct stat *file, int kind, struct FTW *position) {
    const char *name = path + position->base;
    if (position->level > 0 && (name[0] == '.' || is_log(name))) return kind == FTW_D ? FTW_SKIP_SUBTREE : FTW_CONTINUE;
    bool is_checkpoint = kind == FTW_F && file->st_size > 0 && file->st_mtime >= run_began_at;
    return is_checkpoint || --entries_left < 0 ? FTW_STOP : FTW_CONTINUE;
}

/* Whether an earlier attempt of this run has saved. `latest` gets the path, where the hook has noted it. */
static bool find_checkpoint(char *latest, size_t size, bool may_search) {
    const char *index = getenv(INDEX_VARIABLE), *run = getenv(RUN_VARIABLE), *volume = getenv(CHECKPOINT_DIR_VARIABLE);
    char folder[PATH_MAX], file[PATH_MAX + 16];
    if (!index || !run || !volume) return false;
    snprintf(folder, sizeof folder, "%s/%s", index, run);
    snprintf(file, sizeof file, "%s/" LATEST_FILE, folder);
    if (read_text(file, latest, size) && access(latest, F_OK) == 0) return true;
    *latest = '\0';
    if (!may_search || access(folder, F_OK) == 0) return false;
    run_began_at = atoll(run);
    entries_left = MAX_ENTRIES;
    return nftw(volume, look_at, 16, FTW_ACTIONRETVAL | FTW_PHYS) == FTW_STOP && entries_left >= 0;
}

static int link_file(const char *path, const struct stat *file, int kind, struct FTW *position) {
    (void)file;
    char target[2 * PATH_MAX];
    if (kind == FTW_D) return 0;
    snprintf(target, sizeof target, "%s%.*s", links_folder, position->base, path);
    make_folders(target);
    snprintf(target, sizeof target, "%s%s", links_folder, path);
    return link(path, target) != 0 && errno != EEXIST; /* every worker does this */
}

/* The hook does not see an `rm`. It drops these links once the attempt has resumed, and otherwise keeps them. */
static void link_checkpoint(const char *path, int attempt) {
    snprintf(links_folder, sizeof links_folder, "%s/%s/" LINKED_FOLDER "/%d", getenv(INDEX_VARIABLE),
             getenv(RUN_VARIABLE), attempt);
    nftw(path, link_file, 16, FTW_PHYS);
}

/* The kubelet leaves a reference to a variable that it does not know as it is. */
static char *expanded(char *word, const char *latest) {
    char *reference = strstr(word, REFERENCE), *joined;
    if (!reference) return word;
    char *rest = expanded(reference + strlen(REFERENCE), latest);
    return asprintf(&joined, "%.*s%s%s", (int)(reference - word), word, latest, rest) < 0 ? word : joined;
}

static char *resume_argument(size_t number) {
    char name[64];
    snprintf(name, sizeof name, RESUME_ARGUMENT_VARIABLE "%zu", number);
    return getenv(name);
}

/* Sets the variable too. */
char **with_resume(char **argv, int attempt) {
    char latest[PATH_MAX] = "";
    bool has_saved = attempt > 1 && find_checkpoint(latest, sizeof latest, resume_argument(0) != NULL);
    if (*latest) link_checkpoint(latest, attempt);
    setenv(RESUME_VARIABLE, latest, true);
    size_t count = 0;
    while (argv[count]) count++;
    char **words = calloc(count + MAX_RESUME_ARGUMENTS + 1, sizeof *words);
    if (!words) return argv;
    for (size_t i = 0; i < count; i++) words[i] = expanded(argv[i], latest);
    for (size_t i = 0; has_saved && i < MAX_RESUME_ARGUMENTS && resume_argument(i); i++)
        words[count + i] = expanded(resume_argument(i), latest);
    if (words[count]) log_line("an earlier attempt has saved, so restarts.resumeArgs are appended");
    return words;
}

static int delete_file(const char *path, const struct stat *file, int kind, struct FTW *position) {
    (void)file, (void)kind, (void)position;
    remove(path);
    return 0;
}

/* They are only needed by an attempt that is stopped after its training has ended. */
void delete_final_checkpoints(void) {
    const char *index = getenv(INDEX_VARIABLE), *run = getenv(RUN_VARIABLE), *worker = getenv(WORKER_VARIABLE);
    char folder[PATH_MAX];
    if (!index || !run) return;
    int length = snprintf(folder, sizeof folder, "%s/%s/" FINAL_FOLDER "/%s", index, run, worker ? worker : "0");
    if (length < (int)sizeof folder) nftw(folder, delete_file, 16, FTW_DEPTH | FTW_PHYS);
}
