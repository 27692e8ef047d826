// Tells which build of the kernels this processor can run.

#include "native/export.h"

#ifdef __x86_64__
#include <cpuid.h>

EXPORT int has_avx2(void) {
    unsigned a, b, c, d, needed = bit_AVX | bit_FMA | bit_OSXSAVE;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & needed) != needed) return 0;
    // The operating system must also save the wide registers when it switches threads.
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if ((a & 6) != 6) return 0;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_AVX2);
}
#endif
