// Reads numbers such as 0.25, -1.5e-3 and 3/8 as the nearest doubles, and says if that rounds.
// Any other spelling is left to the caller, who also words the errors.

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "native/export.h"

// With these, every value is well inside the normal range of doubles.
enum { MAX_DIGITS = 150, MAX_POWER = 140, LIMBS = 17 };

static const uint32_t FIVES[] = {1,     5,      25,      125,     625,      3125,      15625,
                                 78125, 390625, 1953125, 9765625, 48828125, 244140625, 1220703125};
static const double TENS[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                              1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

// A whole number as it is written, with room to append an exponent.
typedef struct {
    char text[MAX_DIGITS + 16];
    int length;
} Digits;

// The same in base 2^32, the lowest limb first.
typedef struct {
    uint32_t limbs[LIMBS];
    int length;
} Whole;

// Appends the digits at *at, and returns how many there were.
static int take_digits(const char **at, Digits *digits) {
    const char *next = *at;
    int length = digits->length;
    while (*next >= '0' && *next <= '9' && length < MAX_DIGITS) digits->text[length++] = *next++;
    int count = length - digits->length;
    *at = next;
    digits->length = length;
    return count;
}

static void to_whole(const Digits *digits, Whole *whole) {
    whole->length = 0;
    for (int i = 0; i < digits->length;) {
        uint64_t carry = 0, scale = 1;
        for (int k = 0; k < 9 && i < digits->length; k++, i++) {
            carry = carry * 10 + (uint64_t)(digits->text[i] - '0');
            scale *= 10;
        }
        for (int k = 0; k < whole->length; k++, carry >>= 32) {
            carry += whole->limbs[k] * scale;
            whole->limbs[k] = (uint32_t)carry;
        }
        if (carry) whole->limbs[whole->length++] = (uint32_t)carry;
    }
}

// Divides by 5^power, and returns whether that leaves no remainder.
static bool divide_by_fives(Whole *whole, int power) {
    for (; power > 0; power -= 13) {
        uint64_t divisor = FIVES[power < 13 ? power : 13], rest = 0;
        for (int k = whole->length - 1; k >= 0; k--) {
            rest = rest << 32 | whole->limbs[k];
            whole->limbs[k] = (uint32_t)(rest / divisor);
            rest %= divisor;
        }
        if (rest) return false;
        while (whole->length && !whole->limbs[whole->length - 1]) whole->length--;
    }
    return true;
}

// Returns a whole number as a double, or NaN if it has more than 53 significant bits.
static double exactly(const Whole *whole) {
    if (!whole->length) return 0;
    int low = 0, high = whole->length - 1;
    while (!whole->limbs[low]) low++;
    int unused = __builtin_clz(whole->limbs[high]) + __builtin_ctz(whole->limbs[low]);
    if (32 * (high - low + 1) - unused > 53) return NAN;
    double value = 0;
    for (int k = high; k >= 0; k--) value = value * 0x1p32 + whole->limbs[k];
    return value;
}

static double ratio(const Digits *top, const Digits *bottom, bool *rounded) {
    Whole a, b;
    to_whole(top, &a);
    to_whole(bottom, &b);
    double divisor = exactly(&b);
    int power;
    *rounded |= frexp(divisor, &power) != 0.5;
    return divisor > 0 ? exactly(&a) / divisor : NAN;
}

// Returns digits · 10^power.
static double decimal(Digits *digits, int power, bool *rounded) {
    if (abs(power) > MAX_POWER) return NAN;
    Whole whole;
    to_whole(digits, &whole);
    double all = exactly(&whole);
    if (power <= 0 && divide_by_fives(&whole, -power)) {
        double value = ldexp(exactly(&whole), power);
        if (!isnan(value)) return value;
    }
    *rounded = true;
    if (!isnan(all) && abs(power) <= 22) return power < 0 ? all / TENS[-power] : all * TENS[power];
    // Without a decimal point, the locale has no say.
    snprintf(digits->text + digits->length, 16, "e%d", power);
    return strtod(digits->text, NULL);
}

// Reads one number, and stops at the first character that is no part of it.
static double number(const char **at, bool *rounded) {
    Digits digits, more;
    digits.length = more.length = 0;
    bool negative = **at == '-';
    *at += negative || **at == '+';
    int count = take_digits(at, &digits), power = 0;
    double value;
    if (**at == '/') {
        ++*at;
        if (!count || !take_digits(at, &more)) return NAN;
        value = ratio(&digits, &more, rounded);
    } else {
        if (**at == '.') {
            ++*at;
            power = -take_digits(at, &digits);
        }
        if (!digits.length) return NAN;
        if (**at == 'e' || **at == 'E') {
            int sign = *++*at == '-' ? -1 : 1;
            *at += **at == '-' || **at == '+';
            if (!take_digits(at, &more) || more.length > 4) return NAN;
            more.text[more.length] = 0;
            power += sign * atoi(more.text);
        }
        value = decimal(&digits, power, rounded);
    }
    return negative && value != 0 ? -value : value;
}

// `text` has `count` entries with commas between, and a zero byte after its `length` bytes.
// An entry that is not read becomes NaN. Returns whether some entry may have been rounded.
EXPORT bool read_numbers(const char *text, int64_t length, double *values, int64_t count) {
    const char *at = text, *end = text + length;
    bool rounded = false;
    for (int64_t i = 0; i < count; i++) {
        while (*at == ' ' || *at == '\t') at++;
        values[i] = number(&at, &rounded);
        while (*at == ' ' || *at == '\t') at++;
        for (; at < end && *at != ','; at++) values[i] = NAN;
        at += at < end;
    }
    return rounded;
}

// Skips JSON's spacing, and then `mark` if it is next.
static bool take(const char **at, char mark) {
    while (**at == ' ' || **at == '\n' || **at == '\t') ++*at;
    if (**at != mark) return false;
    ++*at;
    return true;
}

static bool in_number(char c, bool quoted) {
    if (c >= '0' && c <= '9') return true;
    return c == '-' || c == '.' || c == 'e' || c == 'E' || c == '+' || (c == '/' && quoted);
}

// Copies the entries of the JSON matrix at `text` to `out`, each with a comma after it. Returns
// the length of the matrix, and sets `sizes` to that of the copy and of a row. Returns 0 unless
// the rows have one length, and the entries only the characters of plain numbers.
EXPORT int64_t flatten_json(const char *text, char *out, int64_t sizes[2]) {
    const char *at = text;
    int64_t length = 0, width = 0;
    if (!take(&at, '[')) return 0;
    do {
        if (!take(&at, '[')) return 0;
        int64_t count = 0;
        do {
            bool quoted = take(&at, '"');
            const char *next = at;
            while (in_number(*next, quoted)) out[length++] = *next++;
            if (next == at || (quoted && *next++ != '"')) return 0;
            at = next;
            out[length++] = ',';
            count++;
        } while (take(&at, ','));
        if (!take(&at, ']') || (width && count != width)) return 0;
        width = count;
    } while (take(&at, ','));
    if (!take(&at, ']')) return 0;
    sizes[0] = length;
    sizes[1] = width;
    return at - text;
}
