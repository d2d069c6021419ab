/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
 *
 * The kernel's fields that trace.bpf.c reads. libbpf finds their offsets in the node's BTF when it loads it.
 */
#pragma once

#define S_IFMT 0170000
#define S_IFREG 0100000
#define TIMER_SOFTIRQ 1
#define NET_RX_SOFTIRQ 3
#define TASK_STOPPED 0x104

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common { unsigned int inum; };
struct mnt_namespace { struct ns_common ns; };
struct nsproxy { struct mnt_namespace *mnt_ns; };
struct upid { int nr; };
struct pid { unsigned int level; struct upid numbers[1]; };

struct task_struct {
    unsigned int __state;
    int on_cpu, pid;
    __u64 start_time;
    char comm[16];
    struct task_struct *group_leader, *real_parent;
    struct pid *thread_pid;
    struct nsproxy *nsproxy;
    struct files_struct *files;
};
struct bpf_iter__task { struct task_struct *task; };

struct qstr { const unsigned char *name; };
struct dentry { struct dentry *d_parent; struct qstr d_name; };
struct vfsmount { struct dentry *mnt_root; };
struct mount { struct vfsmount mnt; int mnt_id; };
struct path { struct vfsmount *mnt; struct dentry *dentry; };
struct super_block { unsigned long s_magic; };
struct inode { unsigned short i_mode; unsigned long i_ino; struct super_block *i_sb; };
struct file { struct path f_path; struct inode *f_inode; };
struct vm_area_struct { struct file *vm_file; };
struct fdtable { unsigned int max_fds; struct file **fd; };
struct files_struct { struct fdtable *fdt; };

struct pt_regs___x86 { unsigned long ip, sp, di, orig_ax; };
struct pt_regs___arm64 { __u64 regs[31], pc; int syscallno; };

#pragma clang attribute pop

/* The field's size differs between kernels. */
static __always_inline bool is_on_cpu(struct task_struct *task) {
    return BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu);
}

#define IS_X86 bpf_core_field_exists(((struct pt_regs___x86 *)0)->ip)
#define X86(registers, name) BPF_CORE_READ((struct pt_regs___x86 *)(registers), name)
#define ARM64(registers, name) BPF_CORE_READ((struct pt_regs___arm64 *)(registers), name)

/* Its number, or -1 if the thread came into the kernel in another way. */
static __always_inline long system_call(void *registers) {
    if (IS_X86) return ((struct pt_regs___x86 *)registers)->orig_ax;
    return ARM64(registers, syscallno);
}

/* read, pread64, readv, preadv and preadv2. */
static __always_inline bool is_read(long call) {
    if (IS_X86) return call == 0 || call == 17 || call == 19 || call == 295 || call == 327;
    return call == 63 || call == 67 || call == 65 || call == 69 || call == 286;
}

static __always_inline __u64 first_argument(void *registers) {
    return IS_X86 ? X86(registers, di) : ARM64(registers, regs[0]);
}

static __always_inline __u64 probe_address(void *registers) {
    return IS_X86 ? X86(registers, ip) : ARM64(registers, pc);
}

/* At the first instruction of a function. */
static __always_inline __u64 return_address(void *registers) {
    if (!IS_X86) return ARM64(registers, regs[30]);
    __u64 address = 0;
    bpf_probe_read_user(&address, sizeof address, (void *)X86(registers, sp));
    return address;
}
