/* Waits as CUDA and NCCL's proxy thread do, and computes as a library does: in one call, without the GIL. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <time.h>
#include <unistd.h>

void *spin(void *is_done) {
    while (!*(volatile int *)is_done) sched_yield();
    return NULL;
}

void spin_in_thread(int *is_done) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, spin, is_done) == 0) pthread_detach(thread);
}

void spin_without_yielding(volatile int *is_done) {
    while (!*is_done) {
    }
}

void compute(int seconds) {
    volatile double sum = 0;
    for (time_t end = time(NULL) + seconds; time(NULL) < end;)
        for (int i = 0; i < 100000; i++) sum += i;
}

void *load_then_spin(void *is_done) {
    for (int i = 0; i < 30; i++) {
        char byte;
        int file = open("/dev/zero", O_RDONLY);
        if (read(file, &byte, 1) < 0 || close(file) < 0) return NULL;
        usleep(100000);
    }
    return spin(is_done);
}

/* As a native client does: it asks from a thread that Python knows nothing of, and calls back. */
static int request;
static void (*on_reply)(void);

static void *await_reply(void *unused) {
    char reply[100];
    while (read(request, reply, sizeof reply) > 0) {
    }
    on_reply();
    return unused;
}

void call_back_on_reply(int connection, void (*callback)(void)) {
    pthread_t thread;
    request = connection, on_reply = callback;
    if (pthread_create(&thread, NULL, await_reply, NULL) == 0) pthread_detach(thread);
}

/* As a driver that does not spin. */
void doze(volatile int *is_done) {
    while (!*is_done) usleep(1000);
}
