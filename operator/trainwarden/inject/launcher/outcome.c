/* Finds a failure that a shell has dropped, as in `python train.py | tee log`. */
#include "launcher.h"

#include <signal.h>
#include <sys/stat.h>

/* A program that never trained is taken for the trainer only if the command ends this soon after it. */
#define SOON_SECONDS 5
#define KILLED (-1)

struct endings {
    double last_start;
    double failed_at; /* of the last failure */
    int code;
};

static struct endings of_trainers, of_others;

void forget_endings(void) { of_trainers = of_others = (struct endings){0}; }

/* For a Python process that has ended. Calling it twice changes nothing. */
void note_ending(const struct stats *stats, const struct lifecycle *lifecycle) {
    if (lifecycle->parent_kind == OTHER) return;
    bool is_trainer = lifecycle->has_trained || stats->role == RANK || stats->role == SUPERVISOR;
    struct endings *endings = is_trainer ? &of_trainers : &of_others;
    if (lifecycle->started_at > endings->last_start) endings->last_start = lifecycle->started_at;
    int code = (int)lifecycle->exit_status - 1;
    if (code == 0 || (code == KILLED && lifecycle->parent_kind == TIMEOUT) || stats->sampled_at < endings->failed_at) return;
    endings->failed_at = stats->sampled_at;
    endings->code = code;
}

/* 0 unless one has failed and none was started after it, which would have been the script's own retry. */
int dropped_exit_code(bool was_out_of_memory) {
    const struct endings *endings = of_trainers.last_start ? &of_trainers : &of_others;
    if (!endings->code || endings->last_start > endings->failed_at) return 0;
    if (endings == &of_others) {
        struct stat progress;
        bool has_stepped = stat(path_of(PROGRESS_FILE), &progress) == 0 && progress.st_size > 0;
        /* One that is killed may be a server which the script ends when it is done. */
        if (endings->code == KILLED && !was_out_of_memory) return 0;
        if (!has_stepped && now() - endings->failed_at > SOON_SECONDS) return 0;
    }
    return endings->code != KILLED ? endings->code : was_out_of_memory ? 128 + SIGKILL : 1;
}
