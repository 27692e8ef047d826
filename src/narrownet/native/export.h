#pragma once

// Marks a function that Python calls. All others stay inside their library.
#define EXPORT __attribute__((visibility("default")))
