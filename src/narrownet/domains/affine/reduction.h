// A loop's state between steps, and the order reduction that keeps its number of symbols bounded.
#pragma once

#include "forward.h"
#include "multipliers.h"

// Small symbols are merged into large ones only for states of at most this many coordinates.
enum { MERGED_COORDINATES = 64, MERGED_NUMBERS = 1 << 20 };

// Coordinate i is within slacks[i] of centers[i] + terms[i]·symbols, and lies in ranges[i].
// A row of terms has `stride` numbers, and all after the first `columns` are 0.
typedef struct {
    double *centers, *terms, *slacks;
    interval *ranges;
    int64_t stride, columns;
} Zonotope;

typedef struct {
    // For each symbol, its squared length, and then the column that it gets, or −1 − its guest
    // number.
    double *lengths, *scales, *guests, *overlaps, *inverses, *growths;
    int *columns;
    Corner *corners;
} Reduction;

static void open_reduction(Reduction *r, int64_t coordinates, int64_t stride, Pool *pool) {
    TAKE(pool, r->lengths, MAX_SYMBOLS), TAKE(pool, r->columns, MAX_SYMBOLS);
    TAKE(pool, r->corners, MAX_SYMBOLS), TAKE(pool, r->guests, MERGED_NUMBERS);
    TAKE(pool, r->scales, coordinates), TAKE(pool, r->overlaps, stride);
    TAKE(pool, r->inverses, stride), TAKE(pool, r->growths, stride);
}

// Begin a pass whose first `count` inputs are a zonotope's coordinates.
static void load_state(Pass *pass, const Zonotope *state, int64_t count) {
    int blocks = blocks_for(state->columns);
    begin_pass(pass, blocks * BLOCK);
    for (int64_t i = 0; i < count; i++) {
        const Block *row = (const Block *)(state->terms + i * state->stride);
        Form *form = &pass->forms[i];
        *form = (Form){.range = state->ranges[i],
                       .center = state->centers[i],
                       .slack = state->slacks[i],
                       .scale = 1,
                       .first_block = pass->used_blocks,
                       .first_id = pass->used_ids};
        if (blocks) form->radius = norm_bound(norm_of(row, blocks), blocks);
        // A form much looser than its own range only spreads its looseness.
        if (!(form->radius + form->slack <= 2 * width(form->range)) || !(size_of(form) < HUGE) ||
            !has_room(pass, blocks)) {
            if (size_of(form) < HUGE)
                form->range = intersection(form->range,
                                           around(form->center, add_up(form->radius, form->slack)));
            set_interval(pass, i, form->range, pass->symbols);
            pass->symbols += form->own != 0;
            continue;
        }
        for (int b = 0; b < blocks; b++) {
            if (is_zero(row[b])) continue;
            pass->blocks[pass->used_blocks++] = row[b], pass->ids[pass->used_ids++] = b,
            form->count++;
        }
        if (form->slack > 0) name_slack(pass, form);
        finish(pass, form);
    }
}

// Give the `count` longest symbols after the first `kept` a column each, and the others a guest
// number. Return how many guests there are.
static int choose_columns(Reduction *r, int symbols, int kept, int limit, int64_t *columns) {
    int live = 0, guests = 0;
    for (int s = kept; s < symbols; s++)
        if (r->lengths[s] > 0) r->corners[live++] = (Corner){-r->lengths[s], 1};
    // Leaving room spares the next steps this work.
    int count = live <= limit ? live : limit * 2 / 3;
    double shortest = live <= limit ? 0
                      : count       ? -place_of_drop(r->corners, live, count)
                                    : INFINITY;
    int ties = count;
    for (int s = kept; s < symbols; s++) ties -= r->lengths[s] > shortest;
    *columns = kept;
    for (int s = 0; s < symbols; s++) {
        double length = r->lengths[s];
        if (s < kept) {
            r->columns[s] = s, r->inverses[s] = 0;
        } else if (length > shortest || (length > 0 && length == shortest && ties-- > 0)) {
            r->inverses[*columns] = length > 0x1p-80 ? 1 / length : 0, r->columns[s] = (*columns)++;
        } else {
            r->columns[s] = length > 0 ? -1 - guests++ : INT32_MIN;
        }
    }
    return guests;
}

// Each guest g joins the column h most nearly parallel to it: g = a·h + rest for any a, so h grows
// by |a| and only the rest is boxed. Boxing all of g would wrap at every turn of a rotation.
static void merge_guests(Reduction *r, Zonotope *state, int64_t n, int guests) {
    int blocks = blocks_for(state->columns);
    memset(r->growths, 0, state->columns * sizeof(double));
    for (const double *guest = r->guests; guest < r->guests + guests * n; guest += n) {
        for (int b = 0; b < blocks; b++) {
            Block sum = {0};
            for (int64_t i = 0; i < n; i++)
                sum += guest[i] * r->scales[i] * r->scales[i] *
                       ((Block *)(state->terms + i * state->stride))[b];
            ((Block *)r->overlaps)[b] = sum;
        }
        int host = 0;
        double best = 0, before = 0, after = 0;
        for (int h = 0; h < state->columns; h++) {
            double score = r->overlaps[h] * r->overlaps[h] * r->inverses[h];
            if (score > best) best = score, host = h;
        }
        double factor = best > 0 ? r->overlaps[host] * r->inverses[host] : 0;
        for (int64_t i = 0; i < n; i++) {
            before += fabs(guest[i]) * r->scales[i];
            after +=
                fabs(guest[i] - factor * state->terms[i * state->stride + host]) * r->scales[i];
        }
        if (!(after < before / 2)) factor = 0;
        r->growths[host] += fabs(factor);
        for (int64_t i = 0; i < n; i++)
            state->slacks[i] += fabs(guest[i] - factor * state->terms[i * state->stride + host]);
    }
    for (int64_t i = 0; i < n; i++)
        for (int h = 0; h < state->columns; h++)
            state->terms[i * state->stride + h] *= 1 + r->growths[h];
}

// Set `state` to a superset of a pass's results, with at most `limit` symbols after the first
// `kept`.
static void store_state(const Pass *pass, Reduction *r, Zonotope *state, int kept, int limit) {
    const int64_t *results = pass->program->results, n = pass->program->outputs;
    int symbols = blocks_for(pass->symbols) * BLOCK;
    memset(r->lengths, 0, symbols * sizeof(double));
    for (int64_t i = 0; i < n; i++) {
        const Form *form = &pass->forms[results[i]];
        double scale = r->scales[i] = has_symbols(form) ? 1 / (form->radius + TINY) : 0;
        for (int k = 0; k < form->count; k++) {
            Block scaled = form->scale * scale * pass->blocks[form->first_block + k];
            ((Block *)r->lengths)[pass->ids[form->first_id + k]] += scaled * scaled;
        }
        if (form->own != 0) r->lengths[form->symbol] += form->own * scale * (form->own * scale);
    }
    // A symbol far below rounding is not worth a column or a host.
    for (int s = kept; s < symbols; s++)
        r->lengths[s] = r->lengths[s] > 0x1p-120 ? r->lengths[s] : 0;
    int guests = choose_columns(r, symbols, kept, limit, &state->columns);
    bool merges = guests && n <= MERGED_COORDINATES && guests * n <= MERGED_NUMBERS;
    if (merges) memset(r->guests, 0, guests * n * sizeof(double));
    for (int64_t i = 0; i < n; i++) {
        const Form *form = &pass->forms[results[i]];
        double *row = state->terms + i * state->stride, slack = form->slack;
        memset(row, 0, state->stride * sizeof(double));
        for (int k = -(form->own != 0); k < form->count * BLOCK; k++) {
            double term =
                k < 0 ? form->own : form->scale * ((double *)(pass->blocks + form->first_block))[k];
            int column =
                r->columns[k < 0 ? form->symbol
                                 : pass->ids[form->first_id + k / BLOCK] * BLOCK + k % BLOCK];
            if (column >= 0) row[column] += term;
            else if (merges && column != INT32_MIN) r->guests[(-1 - column) * n + i] += term;
            else slack += fabs(term);
        }
        state->centers[i] = form->center, state->ranges[i] = form->range, state->slacks[i] = slack;
    }
    if (merges) merge_guests(r, state, n, guests);
    for (int64_t i = 0; i < n; i++) {
        const Form *form = &pass->forms[results[i]];
        if (!has_symbols(form)) continue;
        double size = form->radius + state->slacks[i];
        if (merges)
            size +=
                norm_of((Block *)(state->terms + i * state->stride), blocks_for(state->columns));
        // The checker keeps more symbols, so a search that writes a proof allows for more rounding.
        double roundoff = (pass->program->margin ? 32 : 2) * ROUNDOFF;
        state->slacks[i] += size * (symbols + 8) * roundoff + TINY;
    }
}
