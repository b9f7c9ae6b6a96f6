// What the parts of the pretend driver share. README.md says what it is for.
#pragma once

#include <stddef.h>

#define CUDA_RELEASE 12090
#define MOST_DEVICES 16

// The machine, from the environment.
int gpu_count(void);         // Of those that CUDA_VISIBLE_DEVICES leaves, which `device` numbers.
int capability(int device);  // 80 is compute capability 8.0.
int first_capability(void);  // Of the machine's first card, visible or not.
size_t memory_per_gpu(void);
int setting(const char *name, int fallback);

// CUDA's driver and runtime both select a device for the calling thread.
extern __thread int current_device;

// A handle that differs from all others. Nothing ever looks inside one.
void *new_handle(void);

// Adds a line to the journal, if one is open.
void record(const char *function, size_t amount);
#define RECORD(amount) record(__func__, amount)
