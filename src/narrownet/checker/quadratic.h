// Bounds of second order. Back-substitution may replace an operator by its Taylor polynomial of
// degree 2, whose quadratic part is collected here, over the symbols ε of the first free inputs.
//
// That part is then bounded below by a plane. Subtracting a square only lowers it, the proof picks
// squares that leave almost nothing (Cholesky's method, with given pivots), and whatever is left
// is bounded entry by entry.
#pragma once

#include "forms.h"

enum { MAX_FREE = 16 };

// The form Σ entries[i][j]·ε_i·ε_j over the symbols below `free`.
typedef struct {
    int free;
    double entries[MAX_FREE][MAX_FREE];
    // The magnitudes of all terms that were added, of which the caller takes a share for rounding.
    double size;
    // The squares: the symbol and the pivot of each, and a point at which they all are 0.
    int squares, symbols[MAX_FREE];
    double pivots[MAX_FREE], zero[MAX_FREE];
} Quadratic;

// Begin with the form 0, over so many symbols or as many as there is room for. Squares are kept.
static Quadratic *begin_curve(Quadratic *q, int symbols) {
    q->free = symbols < MAX_FREE ? symbols : MAX_FREE, q->size = 0;
    memset(q->entries, 0, q->free * sizeof *q->entries);
    return q;
}

// Ask for one more square, unless there is no room.
static void add_square(Quadratic *q, int symbol, double pivot, double coordinate) {
    if (!q->squares) memset(q->zero, 0, sizeof q->zero);
    if (q->squares == MAX_FREE) return;
    q->symbols[q->squares] = symbol, q->pivots[q->squares++] = pivot, q->zero[symbol] = coordinate;
}

// A value less its center: `terms`·ε, which lies in `linear`, plus something in `rest`.
typedef struct {
    double terms[MAX_FREE];
    Interval linear, rest;
} Deviation;

static Deviation deviation(const Quadratic *q, const Form *form) {
    Deviation d = {0};
    double norm = 0, error = (form->radius + form->slack) * rounding(2 * MAX_FREE) + TINY;
    for (int k = 0; k < form->count; k++)
        if (form->symbols[k] < q->free)
            norm += fabs(d.terms[form->symbols[k]] = form->scale * form->terms[k]);
    d.linear = scale(UNIT, norm * (1 + rounding(MAX_FREE)));
    d.rest = scale(UNIT, form->radius - norm + form->slack + error);
    return d;
}

// Add weight·(a·ε)(b·ε), keeping the entries symmetric.
static void add_product(Quadratic *q, double weight, const double *a, const double *b) {
    double norms[2] = {0};
    for (int i = 0; i < q->free; i++) {
        double left = weight / 2 * a[i], right = weight / 2 * b[i];
        for (int j = 0; j < q->free; j++) q->entries[i][j] += left * b[j] + right * a[j];
        norms[0] += fabs(a[i]), norms[1] += fabs(b[i]);
    }
    // TINY covers a weight that underflows.
    q->size += (fabs(weight) + TINY) * norms[0] * norms[1] + TINY;
}

// Add `weight` times the quadratic part of an operator, and return a band around all the rest. For
// an operator of one argument, which lies in x, `half` stands in for half its second derivative.
static Band expand(Quadratic *q, const Pass *pass, const Neuron *f, Interval x, double weight,
                   double half) {
    const Form *first = &pass->forms[f->sources[0]], *second = &pass->forms[f->sources[1]];
    Deviation a = deviation(q, first);
    if (f->op == OP_PRODUCT) {
        Deviation b = deviation(q, second);
        Interval rest = add(mul(a.linear, b.rest), mul(a.rest, add(b.linear, b.rest)));
        add_product(q, weight, a.terms, b.terms);
        return (Band){{second->center, first->center},
                      sub(rest, scale(point(first->center), second->center))};
    }
    // With d = x − m: f(x) = f(m) + f′(m)·d + f″(ξ)/2·d², and d is a.terms·ε + rest.
    double m = lesser(greater(first->center, x.lo), x.hi);
    Interval d = plus(x, -m), rest = add(a.rest, plus(point(first->center), -m));
    Interval rise = derivative(f->op, f->parameter, point(m), 1);
    Interval bend = scale(derivative(f->op, f->parameter, x, 2), 0.5);
    double slope = midpoint(rise);
    Interval offset = add(sheared(f, slope, point(m), 0), mul(plus(rise, -slope), d));
    offset = add(offset, mul(plus(bend, -half), square(d)));
    offset = add(offset, scale(add(scale(mul(a.linear, rest), 2), square(rest)), half));
    add_product(q, weight * half, a.terms, a.terms);
    return (Band){{slope, 0}, offset};
}

// Return c and set `slopes`, so that c + slopes·ε is below the form, up to rounding.
static double plane_below(Quadratic *q, double slopes[MAX_FREE]) {
    double constant = 0;
    memset(slopes, 0, MAX_FREE * sizeof(double));
    for (int s = 0; s < q->squares; s++) {
        if (q->symbols[s] >= q->free) continue;
        // Subtract (row·ε − shift)². Any numbers would be sound.
        double row[MAX_FREE], shift = 0, norm = 0, root = sqrt(q->pivots[s]);
        for (int j = 0; j < q->free; j++) {
            row[j] = j == q->symbols[s] ? root : q->entries[q->symbols[s]][j] / root;
            shift += row[j] * q->zero[j], norm += fabs(row[j]);
        }
        add_product(q, -1, row, row);
        for (int j = 0; j < q->free; j++) slopes[j] += 2 * shift * row[j];
        constant -= shift * shift, q->size += (2 * norm + fabs(shift)) * fabs(shift);
    }
    double left = 0;
    for (int i = 0; i < q->free; i++)
        for (int j = 0; j < q->free; j++)
            left += i == j && q->entries[i][i] > 0 ? 0 : fabs(q->entries[i][j]);
    return constant - left * (1 + rounding(MAX_FREE * MAX_FREE));
}
