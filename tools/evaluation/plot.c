#include "tools/evaluation/plot.h"

#include <math.h>

/* In the SVG's own units. */
enum {
    WIDTH = 420,
    LEFT = 52,
    RIGHT = 404,
    TOP = 12,
    BOTTOM = 222,
    TICKS = 5,
    NAMES_HEIGHT = 30, /* the room that slanted names take */
};

/* Okabe and Ito's colours, which colour-blind readers can tell apart. Past them, dashes differ. */
static const char *const colours[] = {"#555555", "#0072b2", "#d55e00", "#009e73",
                                      "#cc79a7", "#e69f00", "#56b4e9"};
static const char *const dashes[] = {"none", "7 3", "2 3"};

struct point {
    double x, y;
};

struct line {
    const char *name;
    size_t style;
    size_t first, count; /* of the points */
};

struct plot {
    struct plot_axes axes;
    GArray *lines, *points;
    struct point most;
};

void markup_append(GString *page, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_markup_vprintf_escaped(format, arguments);
    va_end(arguments);
    g_string_append(page, text);
}

Plot *plot_new(struct plot_axes axes)
{
    Plot *plot = g_new(Plot, 1);
    *plot = (Plot){axes, g_array_new(false, false, sizeof(struct line)),
                   g_array_new(false, false, sizeof(struct point))};
    return plot;
}

void plot_free(Plot *plot)
{
    if (!plot)
        return;
    g_array_unref(plot->lines);
    g_array_unref(plot->points);
    g_free(plot);
}

void plot_add_line(Plot *plot, const char *name, size_t style)
{
    struct line line = {name, style, plot->points->len};
    g_array_append_val(plot->lines, line);
}

void plot_add_point(Plot *plot, double x, double y)
{
    struct point point = {x, y};
    g_array_append_val(plot->points, point);
    g_array_index(plot->lines, struct line, plot->lines->len - 1).count++;
    plot->most = (struct point){MAX(plot->most.x, x), MAX(plot->most.y, y)};
}

struct scale {
    double tick;
    size_t ticks;
};

/* Ticks are 1, 2 or 5 times a power of ten. */
static struct scale scale_for(double most)
{
    most = most > 0 ? most : 1;
    double power = pow(10, floor(log10(most / TICKS)));
    double ratio = most / TICKS / power - 1e-9;
    double tick = power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
    return (struct scale){tick, (size_t)ceil(most / tick - 1e-9)};
}

static double place(double value, struct scale scale, int from, int to)
{
    return from + (to - from) * value / (scale.tick * (double)scale.ticks);
}

static void write_axes(const Plot *plot, struct scale across, struct scale up, int height,
                       GString *page)
{
    const struct plot_axes *axes = &plot->axes;
    for (size_t i = 0; i <= up.ticks; i++) {
        double value = up.tick * (double)i;
        double y = place(value, up, BOTTOM, TOP);
        markup_append(page,
                      "<path class='grid' d='M%d %.1fH%d'/>"
                      "<text x='%d' y='%.1f' text-anchor='end'>%g%s</text>",
                      LEFT, y, RIGHT, LEFT - 6, y + 4, value * (axes->percent ? 100 : 1),
                      axes->percent ? "%" : "");
    }
    for (size_t i = 0; i <= across.ticks; i++) {
        double value = across.tick * (double)i;
        double x = place(value, across, LEFT, RIGHT);
        if (!axes->x_names)
            markup_append(page, "<text x='%.1f' y='%d' text-anchor='middle'>%g</text>", x,
                          BOTTOM + 16, value);
        else if (i % (across.ticks / 20 + 1) == 0)
            markup_append(page,
                          "<text transform='translate(%.1f %d) rotate(-55)' text-anchor='end'>"
                          "%s</text>",
                          x + 4, BOTTOM + 10, axes->x_names[i]);
    }
    markup_append(page,
                  "<text x='%d' y='%d' text-anchor='middle'>%s</text>"
                  "<text transform='translate(11 %d) rotate(-90)' text-anchor='middle'>%s</text>",
                  (LEFT + RIGHT) / 2, height - 5, axes->x_label, (TOP + BOTTOM) / 2, axes->y_label);
}

static const char *colour_of(const struct line *line)
{
    return colours[line->style % G_N_ELEMENTS(colours)];
}

static void open_path(const struct line *line, GString *page)
{
    markup_append(page, "<path class='line' stroke='%s' stroke-dasharray='%s' d='", colour_of(line),
                  dashes[line->style / G_N_ELEMENTS(colours) % G_N_ELEMENTS(dashes)]);
}

static void write_line(const Plot *plot, const struct line *line, struct scale across,
                       struct scale up, GString *page)
{
    g_autoptr(GString) dots = g_string_new(NULL);
    open_path(line, page);
    for (size_t p = 0; p < line->count; p++) {
        struct point point = g_array_index(plot->points, struct point, line->first + p);
        double x = place(point.x, across, LEFT, RIGHT);
        double y = place(point.y, up, BOTTOM, TOP);
        markup_append(page, "%s%.1f %.1f", p ? "L" : "M", x, y);
        if (plot->axes.marked)
            markup_append(dots,
                          "<circle cx='%.1f' cy='%.1f' r='3' fill='%s'><title>%s: %.3g</title>"
                          "</circle>",
                          x, y, colour_of(line), line->name, point.y);
    }
    if (plot->axes.level_to_end && line->count)
        markup_append(page, "H%d", RIGHT);
    g_string_append_printf(page, "'/>%s", dots->str);
}

void plot_write(const Plot *plot, GString *page)
{
    const struct plot_axes *axes = &plot->axes;
    struct scale across = scale_for(plot->most.x);
    struct scale up = scale_for(axes->percent ? 1 : plot->most.y);
    if (axes->x_names)
        across = (struct scale){1, g_strv_length((char **)axes->x_names) - 1};
    int height = BOTTOM + 38 + (axes->x_names ? NAMES_HEIGHT : 0);
    markup_append(page,
                  "<figure><figcaption>%s</figcaption>"
                  "<svg viewBox='0 0 %d %d' role='img' aria-label='%s: %s against %s'>",
                  axes->title, WIDTH, height, axes->title, axes->y_label, axes->x_label);
    write_axes(plot, across, up, height, page);
    for (size_t i = 0; i < plot->lines->len; i++)
        write_line(plot, &g_array_index(plot->lines, struct line, i), across, up, page);
    g_string_append(page, "</svg><ul class='legend'>");
    for (size_t i = 0; i < plot->lines->len; i++) {
        const struct line *line = &g_array_index(plot->lines, struct line, i);
        g_string_append(page, "<li><svg viewBox='0 0 24 8' aria-hidden='true'>");
        open_path(line, page);
        markup_append(page, "M0 4H24'/></svg>%s", line->name);
    }
    g_string_append(page, "</ul></figure>\n");
}
