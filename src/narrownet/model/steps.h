// The kinds of step in a "boxes" section, in the order of `Kind` in steps.py.
#pragma once

enum {
    STEP_BELOW, STEP_ABOVE, STEP_FOCUS, STEP_CLOSE, STEP_LOW, STEP_HIGH,
    STEP_FRESH, STEP_LINES, STEP_CLAIM, STEP_TWIN, STEP_BOUND,
    STEP_ROW, STEP_PUSH, STEP_CUT, STEP_LEAF, STEP_MISS, STEP_FORWARD,
    STEP_SHARE, STEP_EXPAND, STEP_SQUARE, STEP_EMPTY,
};

// A step's word is its index times KINDS, plus its kind. A share counts parts of SHARES.
enum { KINDS = 32, SHARES = 1 << 15 };
