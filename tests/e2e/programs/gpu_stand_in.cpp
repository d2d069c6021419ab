// Stand-ins for two GPU libraries, whose functions only sleep, and a trainer that calls them.
#include <cstdio>
#include <stdexcept>
#include <unistd.h>

extern "C" int SYNCHRONIZE(), ncclAllReduce(int);

#if defined(RUNTIME)
int SYNCHRONIZE() { return usleep(80000); }
#elif defined(COLLECTIVES)
// An exception through a function with a uretprobe would end the program.
int ncclAllReduce(int step) {
    usleep(5000);
    if (step % 2) throw std::runtime_error("timed out");
    return 0;
}
#else
int main() {
    for (int step = 1; step < 3000; step++) {
        SYNCHRONIZE();
        try {
            ncclAllReduce(step);
        } catch (const std::runtime_error &) {
        }
        std::printf("step %d\n", step);
        std::fflush(stdout);
    }
}
#endif
