// Random numbers that depend on nothing but their seed.
#pragma once

#include <stdint.h>

// The next of a stream of numbers in [0, 1) (Steele, Lea and Flood's SplitMix).
static inline double uniform(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return ((z ^ z >> 31) >> 11) * 0x1p-53;
}
