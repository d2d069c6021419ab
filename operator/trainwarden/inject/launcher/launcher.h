/* The launcher: PID 1 of the trainer's container. docs/pod-protocol.md describes its files. */
#ifndef LAUNCHER_H
#define LAUNCHER_H

#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* A test holds these to their namesakes in protocol/. */
#define SHARED_DIR "shared"
#define LAUNCHER "shared/launcher"
#define HOOK_DIR "shared/hook"
#define PRELOAD_LIBRARY "shared/preload.so"
#define OWN_PRELOAD "shared/state/preload"
#define RECORDS_DIR "shared/records"
#define STATE_DIR "shared/state"
#define LAUNCHER_REPORT "shared/state/launcher"
#define RANK_EXITS "shared/state/exits"
#define DELIVERED_COMMAND "shared/state/command"
#define DOORBELL "shared/state/doorbell"
#define PROGRESS_FILE "progress/progress.jsonl"
#define COMMAND_FILE "command/command"
#define REQUEST_FILE "command/request"
#define PROFILE_PREFIX "shared/state/profile."
#define ATTEMPT_VARIABLE "TRAINWARDEN_ATTEMPT"
#define ROOT_VARIABLE "TRAINWARDEN_ROOT"
#define ENTRY_VARIABLE "TRAINWARDEN_ENTRY"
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
size_t say(const char *format, ...) __attribute__((format(printf, 1, 2)));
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
    unsigned long long reaped_ticks; /* CPU time of the children that it has waited for */
};
struct processes {
    struct process *all;
    size_t count;
};
struct processes list_processes(void);
void signal_everyone(int signal, pid_t child);
bool anyone_left(void);

/* records.c: the start of what the hook keeps for a process, as in protocol/records.py */
#define RECORD_BYTES 4096
#define PROFILE_SLOT 35
enum role { PROGRAM, RANK, SUPERVISOR, LOADER, HELPER, ROLES };
enum waiting { NOT_WAITING, FOR_RANKS, FOR_DATA };
struct record {
    double role, rank, watcher_id, thread_id, file_descriptor, dump_asked, dump_done, waiting, sampled_at;
};
int open_record(pid_t pid);
bool read_record(int fd, struct record *record);
void remove_records(bool only_stale);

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
    long oom_kills_before;
};
long oom_kills(void);
void write_report(const struct attempt *attempt, int dumped);
void ring_doorbell(void);

#endif
