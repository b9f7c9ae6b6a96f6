// The pretend machine's settings, and the journal of the calls that it gets.
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "pretend.h"

__thread int current_device;

int setting(const char *name, int fallback) {
  const char *text = getenv(name);
  return text ? atoi(text) : fallback;
}

// The number at this place in a list such as 80,90, or its last one.
static int listed(const char *list, int place) {
  for (const char *comma; place > 0 && (comma = strchr(list, ',')); place--) list = comma + 1;
  return atoi(list);
}

int gpu_count(void) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (!visible) return setting("PRETEND_GPUS", 1);
  int count = *visible != 0;
  for (; *visible; visible++) count += *visible == ',';
  return count;
}

int capability(int device) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  return listed(getenv("PRETEND_CAPABILITY") ?: "80", visible ? listed(visible, device) : device);
}

int first_capability(void) { return setting("PRETEND_CAPABILITY", 80); }
size_t memory_per_gpu(void) { return (size_t)setting("PRETEND_MIB", 4096) << 20; }

void *new_handle(void) {
  static atomic_uintptr_t next = 4096;
  return (void *)atomic_fetch_add(&next, 64);
}

static atomic_int journal = -1;

// For tests, through ctypes. A null path ends the journal. The file stays open, as a thread may still be writing.
void pretend_journal(const char *path) { journal = path ? open(path, O_WRONLY | O_CREAT | O_APPEND, 0644) : -1; }

__attribute__((constructor)) static void journal_from_the_start(void) { pretend_journal(getenv("PRETEND_JOURNAL")); }

void record(const char *function, size_t amount) {
  int file = journal;
  if (file < 0) return;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  dprintf(file, "%ld.%09ld %d %s %zu\n", now.tv_sec, now.tv_nsec, current_device, function, amount);
}
