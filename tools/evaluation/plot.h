/* A line chart, as SVG for a page. All text is escaped. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct plot_axes {
    const char *title, *x_label, *y_label;
    bool percent;               /* y is a share from 0 to 1 */
    bool marked;                /* with a dot at each point */
    bool level_to_end;          /* each line goes on to the right edge */
    const char *const *x_names; /* if not NULL: the names of x = 0, 1, ..., ending with NULL */
};

typedef struct plot Plot;

/* Both axes start at 0. The strings are borrowed. */
Plot *plot_new(struct plot_axes axes);
void plot_free(Plot *plot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Plot, plot_free)

/* Lines of one `style` look the same in every plot. Points go to the latest line. */
void plot_add_line(Plot *plot, const char *name, size_t style);
void plot_add_point(Plot *plot, double x, double y);

void plot_write(const Plot *plot, GString *page);

/* printf, with each argument escaped for HTML. */
void markup_append(GString *page, const char *format, ...) G_GNUC_PRINTF(2, 3);
