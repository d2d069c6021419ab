/* The launcher: PID 1 of the trainer's container. docs/pod-protocol.md describes its files. */
#ifndef LAUNCHER_H
#define LAUNCHER_H

#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* A test compares these with the same names in protocol/. */
#define SHARED_DIR "shared"
#define LAUNCHER "shared/launcher"
#define HOOK_DIR "shared/hook"
#define PRELOAD_LIBRARY "shared/preload.so"
#define OWN_PRELOAD "shared/state/preload"
#define STATS_DIR "shared/records"
#define STATE_DIR "shared/state"
#define LAUNCHER_REPORT "shared/state/launcher"
#define RANK_EXITS "shared/state/exits"
#define DELIVERED_COMMAND "shared/state/command"
#define DOORBELL "shared/state/doorbell"
#define NOTES_DIR "shared/notes"
#define FENCED "shared/state/fenced"
#define PROGRESS_FILE "progress/progress.jsonl"
#define COMMAND_FILE "command/command"
#define REQUEST_FILE "command/request"
#define PROFILE_PREFIX "shared/state/profile."
#define ATTEMPT_VARIABLE "TRAINWARDEN_ATTEMPT"
#define ROOT_VARIABLE "TRAINWARDEN_ROOT"
#define ENTRY_VARIABLE "TRAINWARDEN_ENTRY"
#define CHECKPOINT_DIR_VARIABLE "TRAINWARDEN_CHECKPOINT_DIR"
#define RESUME_VARIABLE "TRAINWARDEN_RESUME"
#define RESUME_ARGUMENT_VARIABLE "TRAINWARDEN_RESUME_ARGUMENT_"
#define INDEX_VARIABLE "TRAINWARDEN_CHECKPOINT_INDEX"
#define WORKER_VARIABLE "TRAINWARDEN_WORKER"
#define RUN_VARIABLE "TRAINWARDEN_RUN"
#define SAVE_TIMEOUT_VARIABLE "TRAINWARDEN_SAVE_TIMEOUT"
#define PLACED_VARIABLE "TRAINWARDEN_PLACED"
#define FENCE_VARIABLE "TRAINWARDEN_FENCE"
#define LATEST_FILE "latest"
#define LINKED_FOLDER "linked"
#define FINAL_FOLDER "final"
#define FENCE_PREFIX "fence-"
#define FENCE_WAIT_SECONDS 5
#define PREFIX "[trainwarden] "
#define MAX_DUMP_BYTES 131072
#define MAX_PROFILE_BYTES 1048576
#define MAX_PROFILE_SECONDS 300

/* files.c */
extern const char *root;
double now(void);
const char *path_of(const char *format, ...) __attribute__((format(printf, 1, 2)));
size_t read_text(const char *path, char *text, size_t size);
bool write_all(int fd, const char *bytes, size_t size);
size_t log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool replace_file(const char *path, const char *text);
void clear_notes(void);
void make_progress_file(void);
void bound_progress_file(void);

/* install.c */
int install(const char *source_dir);

/* entry.c */
int note_own_preload(void);
void restore_environment(void);
bool is_entry_point(void);

/* processes.c */
struct process {
    pid_t pid, parent;
    char state;
    bool is_python;
    bool is_descendant;
    unsigned long ignored, caught; /* signals, a bit for each */
    unsigned long long reaped_ticks; /* CPU time of the children that it has waited for */
};
struct processes {
    struct process *all;
    size_t count;
};
struct processes list_processes(void);
struct process *parent_of(const struct process *process, struct processes list);
void kill_all(pid_t child);
bool any_process_left(void);

/* stats.c: the start of a process's stats file, as in protocol/shared_files.py */
#define STATS_BYTES 4096
#define PROFILE_SLOT 35
#define LIFECYCLE_SLOT 44
#define EXIT_SLOT 47
enum role { PROGRAM, RANK, SUPERVISOR, LOADER, HELPER, ROLES };
enum waiting { NOT_WAITING, FOR_RANKS, FOR_DATA };
struct stats {
    double role, rank, watcher_id, thread_id, file_descriptor, dump_asked, dump_done, waiting, sampled_at;
};
enum parent_kind { OTHER, SHELL, TIMEOUT };
struct lifecycle { /* from LIFECYCLE_SLOT on */
    double started_at, parent_kind, has_trained, exit_status, can_save, is_writing, stop_asked, save_asked;
};
int open_stats(pid_t pid);
bool read_stats(int fd, struct stats *stats);
bool read_lifecycle(pid_t pid, struct stats *stats, struct lifecycle *lifecycle);
void write_lifecycle(pid_t pid, size_t offset, double value);
void remove_stats_files(bool only_stale);
void note_exited_processes(void);

/* outcome.c */
void forget_endings(void);
void note_ending(const struct stats *stats, const struct lifecycle *lifecycle);
int dropped_exit_code(bool was_out_of_memory);

/* stop.c */
void begin_stop(int save_seconds);
void limit_stop(int save_seconds, int grace_seconds);
bool advance_stop(pid_t child);

/* volume.c */
void fence_off_earlier_pods(void);
char **with_resume(char **argv, int attempt);
void delete_final_checkpoints(void);

/* dump.c */
void dump_stacks(int number);

/* profile.c */
void begin_profile(int number, int seconds);
void advance_profile(void);

/* report.c */
struct attempt {
    int number;
    pid_t child; /* the user's command, once started */
    int exit_code; /* -1 unless it ended by itself */
    double began_at, exited_at, stopping_at;
    bool stopped;
    bool can_restart;
    bool terminating;
    long oom_kills_before;
};
long oom_kills(void);
void write_report(const struct attempt *attempt, int dumped);
void ring_doorbell(void);

#endif
