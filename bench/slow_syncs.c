// Preloaded, this adds 1 ms to every sync while $BENCH_SCRATCH/slow-syncs starts with '1'.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static const volatile char *setting = "0";

__attribute__((constructor)) static void map_setting(void) {
    char path[4096];
    const char *scratch = getenv("BENCH_SCRATCH");
    snprintf(path, sizeof path, "%s/slow-syncs", scratch ? scratch : ".");
    int file = open(path, O_RDONLY);
    setting = mmap(NULL, 1, PROT_READ, MAP_SHARED, file, 0);
    if (setting == MAP_FAILED) {
        perror(path);
        exit(1);
    }
    close(file);
}

#define DELAY(result, name, parameters, arguments, syncs)               \
    result name parameters {                                            \
        static result(*real) parameters;                                \
        if (!real) real = dlsym(RTLD_NEXT, #name);                      \
        if (*setting == '1' && (syncs)) {                               \
            struct timespec left = {.tv_nsec = 1000000};                \
            while (nanosleep(&left, &left) != 0 && errno == EINTR) {}   \
        }                                                               \
        return real arguments;                                          \
    }

DELAY(int, fsync, (int file), (file), 1)
DELAY(int, fdatasync, (int file), (file), 1)
DELAY(int, msync, (void *start, size_t length, int flags), (start, length, flags), flags & MS_SYNC)
DELAY(ssize_t, pwrite64, (int file, const void *bytes, size_t length, off64_t offset),
      (file, bytes, length, offset), fcntl(file, F_GETFL) & O_DSYNC)
