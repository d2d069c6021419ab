/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
 *
 * The tracer's only eBPF programs. They record the threads of one mount namespace, which is one container,
 * in maps of a fixed size. maps.py mirrors the structs.
 */
#include <stdbool.h>

#include <linux/bpf.h>
#include <linux/magic.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "kernel.h"

/* The kernel offers its tracing helpers only to programs under a GPL-compatible licence. */
char LICENSE[] SEC("license") = "GPL";

/* Unwinding a stack takes microseconds, so it is done once for each millisecond that a thread is blocked. */
#define SAMPLE_NS 1000000ULL
#define MAX_FRAMES 40
#define MAX_FILES 2048
#define PATH_DEPTH 4
#define MAX_DEPTH 24
#define NAME_BYTES 64

enum state { RUNNING, RUNNABLE, BLOCKED, FINISHED };
enum holder { HELD_BY_JOB, HELD_BY_OTHERS, HELD_BY_NOBODY, HOLDERS };
enum wakeup { WOKEN_UNSEEN, WOKEN_BY_JOB, WOKEN_BY_TIMER, WOKEN_BY_NETWORK, WOKEN_BY_OTHER };
enum access { READ, FAULT };
enum interrupt { HRTIMER, SOFTIRQ, HARDIRQ, INTERRUPTS };

struct session {
    __u64 start, mount_namespace;
    __u64 dropped, files;
};

struct read_key {
    __u64 inode; /* 0 for the whole mount */
    __u32 mount, pid;
    __u64 access;
};

struct thread {
    __u64 running, runnable[HOLDERS], blocked;
    __u64 since, unsampled, read_start, fault_address, fault_time;
    struct read_key file;
    __u32 pid, tid, parent; /* as the container numbers them */
    __u32 state, wakeup, waker, descriptor, is_faulting;
    char name[16];
};

struct wait_key {
    __u64 stack;
    __u32 thread, waker; /* as the kernel numbers them */
    __u64 wakeup;
};

struct stack {
    __u64 frames[MAX_FRAMES];
};

struct reads {
    __u64 count, bytes, time, slowest;
};

struct file_reads {
    struct reads reads;
    __u64 is_whole_path;
    char names[PATH_DEPTH][NAME_BYTES]; /* the file's, then its folders' */
};

struct call_key {
    __u32 thread, function;
};

struct calls {
    __u64 count, timed, time;
};

struct code_address {
    __u64 address, owner; /* a thread in `open_calls`, a process in `call_sites` */
};

struct open_call {
    __u64 start, function;
};

struct symbol {
    __u64 address;
    char name[96];
};

#define MAP(name, kind, key_type, value_type, size) \
    struct {                                        \
        __uint(type, BPF_MAP_TYPE_##kind);          \
        __uint(max_entries, size);                  \
        __type(key, key_type);                      \
        __type(value, value_type);                  \
    } name SEC(".maps")

struct interrupts {
    __u8 wakeup[INTERRUPTS];
};

MAP(sessions, ARRAY, __u32, struct session, 1);
MAP(interrupts, PERCPU_ARRAY, __u32, struct interrupts, 1);
MAP(latest_fault, PERCPU_ARRAY, __u32, __u64, 1); /* its address, since the last context switch */
MAP(threads, HASH, __u32, struct thread, 8192);
MAP(waits, HASH, struct wait_key, __u64, 16384);
MAP(stacks, HASH, __u64, struct stack, 2048);
MAP(mounts, HASH, struct read_key, struct reads, 2048);
MAP(files, HASH, struct read_key, struct file_reads, MAX_FILES);
MAP(calls, HASH, struct call_key, struct calls, 2048);
MAP(open_calls, HASH, struct code_address, struct open_call, 2048);
MAP(call_sites, HASH, struct code_address, __u8, 256);

static const __u64 zeros[sizeof(struct file_reads) / sizeof(__u64)];

static __always_inline void *only_entry(void *map) {
    __u32 first = 0;
    return bpf_map_lookup_elem(map, &first);
}

/* NULL unless the trace has begun and the task is in the container. */
static __always_inline struct session *session_of(struct task_struct *task) {
    struct session *session = only_entry(&sessions);
    return session && session->start && task->nsproxy->mnt_ns->ns.inum == session->mount_namespace ? session : NULL;
}

static __always_inline void *entry_of(struct session *session, void *map, const void *key) {
    void *entry = bpf_map_lookup_elem(map, key);
    if (entry) return entry;
    bpf_map_update_elem(map, key, zeros, BPF_NOEXIST);
    entry = bpf_map_lookup_elem(map, key);
    if (!entry) __sync_fetch_and_add(&session->dropped, 1);
    return entry;
}

static __always_inline __u32 id_in_container(struct task_struct *task) {
    struct pid *pid = task->thread_pid;
    void *numbers = (void *)BPF_CORE_READ(task, thread_pid) + bpf_core_field_offset(pid->numbers);
    struct upid *innermost = numbers + pid->level * bpf_core_type_size(struct upid);
    return BPF_CORE_READ(innermost, nr);
}

/* A thread that is seen for the first time has been in `state` since the trace began, or since it did. */
static __always_inline struct thread *thread_of(struct session *session, struct task_struct *task, __u32 state) {
    __u32 key = task->pid;
    struct thread *thread = entry_of(session, &threads, &key);
    if (!thread || thread->state == FINISHED) return NULL;
    if (!thread->since) {
        struct task_struct *parent = task->group_leader->real_parent->group_leader;
        thread->since = task->start_time > session->start ? task->start_time : session->start;
        thread->state = state;
        thread->tid = id_in_container(task);
        thread->pid = id_in_container(task->group_leader);
        thread->parent = session_of(parent) ? id_in_container(parent) : 0;
    }
    return thread;
}

static __always_inline void add_reads(struct reads *total, const struct reads *more) {
    if (!total) return;
    __sync_fetch_and_add(&total->count, more->count);
    __sync_fetch_and_add(&total->bytes, more->bytes);
    __sync_fetch_and_add(&total->time, more->time);
    if (more->slowest > total->slowest) total->slowest = more->slowest;
}

static __always_inline void add_to_file(struct thread *thread, struct reads more) {
    struct read_key key = thread->file;
    add_reads(bpf_map_lookup_elem(&files, &key), &more);
    key.inode = 0;
    add_reads(bpf_map_lookup_elem(&mounts, &key), &more);
}

/* Returns the time for which it has waited for a CPU. */
static __always_inline __u64 change_state(struct thread *thread, __u32 state) {
    __u64 now = bpf_ktime_get_ns(), elapsed = now > thread->since ? now - thread->since : 0;
    if (thread->state == RUNNING) thread->running += elapsed;
    if (thread->state == BLOCKED) {
        thread->blocked += elapsed;
        thread->unsampled += elapsed;
        if (thread->is_faulting)
            add_to_file(thread, (struct reads){.time = elapsed, .slowest = thread->fault_time += elapsed});
    }
    __u64 runnable = thread->state == RUNNABLE ? elapsed : 0;
    thread->since = now;
    thread->state = state;
    return runnable;
}

/* The task is off the CPU, so its kernel stack is still that of its wait. */
static __always_inline void sample_wait(struct session *session, struct task_struct *task, struct thread *thread) {
    __u64 time = thread->unsampled - thread->unsampled % SAMPLE_NS;
    if (!time) return;
    thread->unsampled -= time;
    struct stack stack = {};
    struct wait_key key = {.thread = task->pid, .waker = thread->waker, .wakeup = thread->wakeup};
    bpf_get_task_stack(task, &stack, sizeof stack, 0);
    for (int i = 0; i < MAX_FRAMES; i++) key.stack = (key.stack ^ stack.frames[i]) * 0x100000001b3ULL + (key.stack >> 29);
    if (!bpf_map_lookup_elem(&stacks, &key.stack) && bpf_map_update_elem(&stacks, &key.stack, &stack, BPF_ANY))
        __sync_fetch_and_add(&session->dropped, 1);
    __u64 *total = entry_of(session, &waits, &key);
    if (total) *total += time;
    bpf_probe_read_kernel(thread->name, sizeof thread->name, task->comm);
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempted, struct task_struct *previous, struct task_struct *next) {
    struct session *leaving = session_of(previous), *arriving = session_of(next);
    struct thread *thread;
    if (leaving && (thread = thread_of(leaving, previous, RUNNING))) {
        change_state(thread, preempted || !previous->__state ? RUNNABLE : BLOCKED);
        if (!thread->name[0]) bpf_probe_read_kernel(thread->name, sizeof thread->name, previous->comm);
    }
    if (arriving && (thread = thread_of(arriving, next, RUNNABLE))) {
        __u64 waited = change_state(thread, RUNNING);
        /* All that is kept of whoever had the CPU. */
        if (leaving) thread->runnable[HELD_BY_JOB] += waited;
        else if (previous->pid) thread->runnable[HELD_BY_OTHERS] += waited;
        else thread->runnable[HELD_BY_NOBODY] += waited;
        sample_wait(arriving, next, thread);
        thread->wakeup = WOKEN_UNSEEN;
        thread->waker = 0;
    }
    return 0;
}

/* This runs in the waker. In an interrupt, the current task is only a bystander. */
SEC("tp_btf/sched_waking")
int BPF_PROG(on_waking, struct task_struct *task) {
    struct session *session = session_of(task);
    if (!session) return 0;
    struct thread *thread = thread_of(session, task, is_on_cpu(task) ? RUNNING : BLOCKED);
    struct interrupts *in = only_entry(&interrupts);
    if (!thread || !in) return 0;
    struct task_struct *current = bpf_get_current_task_btf();
    __u32 wakeup = in->wakeup[HRTIMER] ?: in->wakeup[HARDIRQ] ?: in->wakeup[SOFTIRQ];
    thread->wakeup = wakeup ?: session_of(current) ? WOKEN_BY_JOB : WOKEN_BY_OTHER;
    thread->waker = thread->wakeup == WOKEN_BY_JOB ? current->pid : 0;
    return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(on_wakeup, struct task_struct *task) {
    struct session *session = session_of(task);
    struct thread *thread = session ? thread_of(session, task, BLOCKED) : NULL;
    if (thread && thread->state == BLOCKED) change_state(thread, RUNNABLE);
    return 0;
}

static __always_inline int note_interrupt(enum interrupt kind, __u8 wakeup) {
    struct interrupts *in = only_entry(&interrupts);
    if (in) in->wakeup[kind] = wakeup;
    return 0;
}

SEC("tp_btf/hrtimer_expire_entry")
int on_timer(void *context) { return note_interrupt(HRTIMER, WOKEN_BY_TIMER); }

SEC("tp_btf/hrtimer_expire_exit")
int after_timer(void *context) { return note_interrupt(HRTIMER, 0); }

SEC("tp_btf/irq_handler_entry")
int on_irq(void *context) { return note_interrupt(HARDIRQ, WOKEN_BY_OTHER); }

SEC("tp_btf/irq_handler_exit")
int after_irq(void *context) { return note_interrupt(HARDIRQ, 0); }

SEC("tp_btf/softirq_entry")
int BPF_PROG(on_softirq, unsigned int vector) {
    if (vector == TIMER_SOFTIRQ) return note_interrupt(SOFTIRQ, WOKEN_BY_TIMER);
    return note_interrupt(SOFTIRQ, vector == NET_RX_SOFTIRQ ? WOKEN_BY_NETWORK : WOKEN_BY_OTHER);
}

SEC("tp_btf/softirq_exit")
int after_softirq(void *context) { return note_interrupt(SOFTIRQ, 0); }

/* Run once, at the end. It also finds the threads that never ran or never stopped. */
SEC("iter/task")
int finish(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    if (!task) return 0;
    struct session *session = session_of(task);
    if (!session) return 0;
    struct thread *thread = thread_of(session, task, is_on_cpu(task) ? RUNNING : task->__state ? BLOCKED : RUNNABLE);
    if (!thread) return 0;
    __u64 waited = change_state(thread, FINISHED);
    thread->runnable[HELD_BY_OTHERS] += waited;
    if (!is_on_cpu(task)) sample_wait(session, task, thread);
    bpf_probe_read_kernel(thread->name, sizeof thread->name, task->comm);
    return 0;
}

/* The kernel names an address itself, so that the agent needs no right to read /proc/kallsyms. */
SEC("syscall")
int name_symbol(struct symbol *symbol) {
    char name[sizeof symbol->name] = {};
    __u64 address = symbol->address - 1; /* a return address can be past the end of its function */
    static const char format[] = "%ps";
    bpf_snprintf(name, sizeof name, format, &address, sizeof address);
    __builtin_memcpy(symbol->name, name, sizeof name);
    return 0;
}

/* It stops at the root of the mount: the folders above are the node's, or another tenant's. */
static __always_inline void name_file(struct file_reads *entry, struct file *file) {
    struct dentry *dentry = BPF_CORE_READ(file, f_path.dentry), *root = BPF_CORE_READ(file, f_path.mnt, mnt_root);
    int depth = 0;
    for (; depth < MAX_DEPTH && dentry != root; depth++) {
        if (depth < PATH_DEPTH)
            bpf_probe_read_kernel_str(entry->names[depth], NAME_BYTES, BPF_CORE_READ(dentry, d_name.name));
        dentry = BPF_CORE_READ(dentry, d_parent);
    }
    if (dentry != root) entry->names[1][0] = 0; /* it has been moved out of the mount, or never had a path */
    entry->is_whole_path = depth <= PATH_DEPTH;
}

/* Makes the entries that the thread's reads of this file are added to. False if it is no stored file. */
static __always_inline bool select_file(struct session *session, struct thread *thread, struct file *file,
                                        enum access access, bool is_slow) {
    struct inode *inode = BPF_CORE_READ(file, f_inode);
    if ((BPF_CORE_READ(inode, i_mode) & S_IFMT) != S_IFREG) return false;
    __u64 magic = BPF_CORE_READ(inode, i_sb, s_magic);
    if (magic == PROC_SUPER_MAGIC || magic == SYSFS_MAGIC || magic == CGROUP_SUPER_MAGIC || magic == CGROUP2_SUPER_MAGIC)
        return false;
    struct mount *mount = (void *)BPF_CORE_READ(file, f_path.mnt) - bpf_core_field_offset(struct mount, mnt);
    struct read_key key = {.mount = BPF_CORE_READ(mount, mnt_id), .pid = thread->pid, .access = access};
    entry_of(session, &mounts, &key);
    key.inode = BPF_CORE_READ(inode, i_ino);
    thread->file = key;
    /* A data set can have millions of files. Half of the room is kept for slow ones. */
    if (session->files < (is_slow ? MAX_FILES : MAX_FILES / 2) && !bpf_map_lookup_elem(&files, &key)) {
        __sync_fetch_and_add(&session->files, 1);
        struct file_reads *entry = entry_of(session, &files, &key);
        if (entry) name_file(entry, file);
    }
    return true;
}

static __always_inline struct thread *current_thread(struct session **session) {
    struct task_struct *task = bpf_get_current_task_btf();
    return (*session = session_of(task)) ? thread_of(*session, task, RUNNING) : NULL;
}

SEC("tp_btf/sys_enter")
int BPF_PROG(on_syscall, void *registers, long number) {
    struct session *session;
    struct thread *thread = is_read(number) ? current_thread(&session) : NULL;
    if (!thread) return 0;
    thread->read_start = bpf_ktime_get_ns();
    thread->descriptor = first_argument(registers);
    return 0;
}

SEC("tp_btf/sys_exit")
int BPF_PROG(after_syscall, void *registers, long result) {
    struct session *session;
    struct thread *thread = is_read(system_call(registers)) ? current_thread(&session) : NULL;
    if (!thread || !thread->read_start) return 0;
    __u64 time = bpf_ktime_get_ns() - thread->read_start;
    thread->read_start = 0;
    struct task_struct *task = bpf_get_current_task_btf();
    if ((result <= 0 && time < SAMPLE_NS) || thread->descriptor >= task->files->fdt->max_fds) return 0;
    struct file *file;
    bpf_probe_read_kernel(&file, sizeof file, BPF_CORE_READ(task->files->fdt, fd) + thread->descriptor);
    struct reads read = {.count = 1, .bytes = result > 0 ? result : 0, .time = time, .slowest = time};
    if (select_file(session, thread, file, READ, time >= SAMPLE_NS)) add_to_file(thread, read);
    return 0;
}

/* A step can have thousands of faults that do not block, so this does the least. The tracepoint is x86's. */
SEC("tp_btf/page_fault_user")
int BPF_PROG(on_fault, unsigned long address) {
    __u64 *latest = only_entry(&latest_fault);
    if (latest) *latest = address;
    return 0;
}

static long note_mapped_file(struct task_struct *task, struct vm_area_struct *area, struct file **file) {
    *file = BPF_CORE_READ(area, vm_file);
    return 0;
}

/* A thread that blocks outside a system call is in its latest fault. One fault can block several times. */
SEC("tp_btf/sched_switch")
int BPF_PROG(on_blocked_fault, bool preempted) {
    __u64 *latest = only_entry(&latest_fault);
    if (!latest) return 0;
    __u64 address = *latest;
    *latest = 0;
    struct session *session;
    struct thread *thread = current_thread(&session);
    if (!thread) return 0;
    if (address) thread->fault_address = address;
    struct task_struct *task = bpf_get_current_task_btf();
    if (preempted || !task->__state) return 0;
    if (system_call((void *)bpf_task_pt_regs(task)) >= 0 || task->__state == TASK_STOPPED) {
        thread->is_faulting = false;
    } else if (thread->fault_address) {
        struct file *file = NULL;
        bpf_find_vma(task, thread->fault_address, note_mapped_file, &file, 0);
        thread->fault_time = 0;
        thread->is_faulting = select_file(session, thread, file, FAULT, true);
        if (thread->is_faulting) add_to_file(thread, (struct reads){.count = 1});
    }
    thread->fault_address = 0;
    return 0;
}

/* A call is timed by a second uprobe where it returns to, which the agent attaches once it has seen that
 * address. A uretprobe would replace the return address, and so crash a C++ program on its next exception.
 */
static __always_inline int begin_call(void *registers) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct session *session = session_of(task);
    if (!session) return 0;
    __u64 cookie = bpf_get_attach_cookie(registers); /* the process, as the agent numbers it, and the function */
    struct call_key key = {.thread = task->pid, .function = (__u32)cookie};
    struct calls *total = entry_of(session, &calls, &key);
    if (total) total->count++;
    struct code_address site = {.address = return_address(registers), .owner = cookie >> 32};
    if (!bpf_map_lookup_elem(&call_sites, &site)) bpf_map_update_elem(&call_sites, &site, zeros, BPF_NOEXIST);
    site.owner = task->pid;
    struct open_call *call = entry_of(session, &open_calls, &site);
    if (call) *call = (struct open_call){.start = bpf_ktime_get_ns(), .function = key.function};
    return 0;
}

static __always_inline int end_call(void *registers) {
    struct code_address site = {.address = probe_address(registers), .owner = (__u32)bpf_get_current_pid_tgid()};
    struct open_call *call = bpf_map_lookup_elem(&open_calls, &site);
    if (!call || !call->start) return 0;
    struct call_key key = {.thread = site.owner, .function = call->function};
    struct calls *total = bpf_map_lookup_elem(&calls, &key);
    if (total) {
        total->timed++;
        total->time += bpf_ktime_get_ns() - call->start;
    }
    call->start = 0;
    return 0;
}

/* A program can be attached in only one of the kernel's two ways. */
SEC("uprobe")
int on_call(void *registers) { return begin_call(registers); }

SEC("uprobe")
int on_call_multi(void *registers) { return begin_call(registers); }

SEC("uprobe")
int after_call(void *registers) { return end_call(registers); }

SEC("uprobe")
int after_call_multi(void *registers) { return end_call(registers); }
