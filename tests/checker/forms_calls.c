// Lets test_forms.py call the checker's forward pass and lines.
#include "checker/forms.h"
#include "native/export.h"

// Pass each box in turn, with input i as symbol i. Each output gets a row: its range, center and
// slack, and a term for every symbol. A row stays as it was if the graph may be undefined.
EXPORT void images(const Graph *graph, int64_t count, const Interval *boxes, double *rows) {
    Pass *pass = open_pass(graph, graph->inputs);
    int64_t length = 4 + graph->inputs + graph->size;
    for (int64_t box = 0; box < count; box++) {
        begin_pass(pass, graph->inputs);
        for (int64_t i = 0; i < graph->inputs; i++) set_side(pass, i, *boxes++, i);
        bool known = forward(pass);
        for (int64_t i = 0; i < graph->outputs; i++, rows += length) {
            if (!known) continue;
            const Form *form = &pass->forms[graph->results[i]];
            memset(rows, 0, length * sizeof *rows);
            *(Interval *)rows = pass->ranges[graph->results[i]];
            rows[2] = form->center, rows[3] = form->slack + size_of(form) * 0x1p-51;
            add_terms(form, 1, rows + 4);
        }
    }
    close_pass(pass);
}

// The line of a graph's only operator on a box.
EXPORT void line(const Graph *graph, const Interval *box, int under, double share, Band *out) {
    Neuron f = neuron_at(graph->nodes, 0);
    Interval x = box[f.sources[0]], z = box[f.sources[1]], y = image(f.op, f.parameter, x, z);
    Band band = band_of(&f, x, z, y);
    *out = line_of(&f, &band, x, z, y, under, share);
}
