// Keeps each value in a file of its name.
#pragma once
#include <stdio.h>

struct Preferences {
  bool begin(const char *) { return true; }

  size_t putBytes(const char *name, const void *value, size_t size) {
    FILE *file = fopen(name, "wb");
    size = fwrite(value, 1, size, file);
    fclose(file);
    return size;
  }

  size_t getBytes(const char *name, void *value, size_t size) {
    FILE *file = fopen(name, "rb");
    if (!file) return 0;
    size = fread(value, 1, size, file);
    fclose(file);
    return size;
  }
};
