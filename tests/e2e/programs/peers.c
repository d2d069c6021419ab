/* Fits y = 3x with its peer over TCP, in an image that has no shell and no Python.
   Arguments: worker index, leader's host name. */
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int meet(int worker, const char *leader) {
    struct addrinfo wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE}, *found;
    for (int tries = 0; tries < 600; tries++, usleep(100000)) {
        if (getaddrinfo(worker ? leader : NULL, "7000", &wanted, &found)) continue;
        int peer = socket(AF_INET, SOCK_STREAM, 0);
        if (!worker && !bind(peer, found->ai_addr, found->ai_addrlen) && !listen(peer, 1)) return accept(peer, NULL, NULL);
        if (worker && !connect(peer, found->ai_addr, found->ai_addrlen)) return peer;
        close(peer);
    }
    exit(1);
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    int worker = atoi(arguments[1]), peer = meet(worker, arguments[2]);
    double weight = 0, theirs;
    for (int step = 0; step < 100; step++) {
        double ours = 2 * (weight - (worker ? 4 : 2));
        if (send(peer, &ours, sizeof ours, 0) < 0 || recv(peer, &theirs, sizeof theirs, MSG_WAITALL) <= 0) return 1;
        weight -= 0.1 * (ours + theirs) / 2;
    }
    printf("world 2 weight %.2f\n", weight);
    return 0;
}
