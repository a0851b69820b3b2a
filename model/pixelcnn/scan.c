#include "model/pixelcnn/scan.h"

#include "model/base/crew.h"
#include "model/base/memory.h"
#include "model/pixelcnn/lockstep.h"

enum {
    LEAST_SHARED_ROWS = 8 /* with fewer in a group, its steps cost no less */
};

struct scan {
    GArray *tiles;
    size_t group_count, group_rows;
    struct lockstep *groups; /* of group_rows tiles each, and the rest */
};

static GArray *list_tiles(const struct scan_job *jobs, size_t count, size_t side)
{
    GArray *tiles = g_array_new(false, false, sizeof(struct tile));
    for (size_t job = 0; job < count; job++) {
        struct view whole = view_turned(image_view(jobs[job].image), jobs[job].turn);
        for (size_t top = 0; top < whole.height; top += side) {
            for (size_t left = 0; left < whole.width; left += side) {
                struct view view = view_crop(whole, left, top, MIN(whole.width - left, side),
                                             MIN(whole.height - top, side));
                struct tile tile = {job,
                                    view.width,
                                    view.height,
                                    (view.corner - jobs[job].image->pixels) / 3,
                                    view.step_x / 3,
                                    view.step_y / 3,
                                    jobs[job].guide};
                g_array_append_val(tiles, tile);
            }
        }
    }
    return tiles;
}

/* A level of a tile: its place in the canvas, and in the image. One that only pads the tile has the
 * place of the level that it repeats. */
struct cell {
    size_t job, in_canvas, in_image;
    bool pads;
};

typedef void cell_visitor(struct cell cell, void *canvas, const void *context);

/* Inlined, so that the visitor is too. */
static inline __attribute__((always_inline)) void
visit_cells(const Scan *scan, size_t group, cell_visitor *visit, void *canvas, const void *context)
{
    size_t rows = scan->groups[group].rows;
    size_t side = scan->groups[group].curve->side;
    const struct tile *tiles = scan->groups[group].tiles;
    for (size_t y = 0; y < side; y++) {
        for (size_t r = 0; r < rows; r++) {
            const struct tile tile = tiles[r];
            for (size_t x = 0; x < side; x++) {
                size_t pixel = 3 * tile_pixel(&tile, x, y);
                for (size_t c = 0; c < 3; c++)
                    visit((struct cell){tile.job, ((y * side + x) * 3 + c) * rows + r, pixel + c,
                                        x >= tile.width || y >= tile.height},
                          canvas, context);
            }
        }
    }
}

static void load_level(struct cell cell, void *canvas, const void *jobs)
{
    const Image *image = ((const struct scan_job *)jobs)[cell.job].image;
    ((uint8_t *)canvas)[cell.in_canvas] = image->pixels[cell.in_image];
}

static void store_level(struct cell cell, void *canvas, const void *results)
{
    Image *image = ((Image *const *)results)[cell.job];
    if (!cell.pads)
        image->pixels[cell.in_image] = ((uint8_t *)canvas)[cell.in_canvas];
}

static void load_derivative(struct cell cell, void *canvas, const void *jobs)
{
    const float *d_result = ((const struct scan_derivatives *)jobs)[cell.job].result;
    ((float *)canvas)[cell.in_canvas] = cell.pads ? 0 : d_result[cell.in_image];
}

static void add_derivative(struct cell cell, void *canvas, const void *jobs)
{
    float *d_image = ((const struct scan_derivatives *)jobs)[cell.job].image;
    d_image[cell.in_image] += ((float *)canvas)[cell.in_canvas];
}

static size_t canvas_size(const struct lockstep *group)
{
    return group->curve->side * group->curve->side * 3 * group->rows;
}

struct scanning {
    const Scan *scan;
    const struct scan_job *jobs;
    Image **results;
};

static void run_group(void *context, size_t g)
{
    const struct scanning *scanning = context;
    const Scan *scan = scanning->scan;
    struct lockstep *group = &scan->groups[g];
    visit_cells(scan, g, load_level, group->before, scanning->jobs);
    lockstep_run(group);
    visit_cells(scan, g, store_level, group->after, scanning->results);
}

Scan *scan_run(const PixelCnn *net, const Folded *folded, const Curve *curve, int epsilon,
               const struct scan_job *jobs, size_t count, Image **results)
{
    for (size_t job = 0; job < count; job++)
        results[job] = image_new(jobs[job].image->width, jobs[job].image->height);
    Scan *scan = g_new(Scan, 1);
    scan->tiles = list_tiles(jobs, count, curve->side);
    size_t tiles = scan->tiles->len;
    size_t wanted = round_up(divide_up(tiles, MAX_LOCKSTEP_ROWS), crew_size());
    scan->group_rows = MAX(divide_up(tiles, wanted), LEAST_SHARED_ROWS);
    scan->group_count = divide_up(tiles, scan->group_rows);
    scan->groups = g_new(struct lockstep, scan->group_count);
    for (size_t g = 0; g < scan->group_count; g++) {
        struct lockstep *group = &scan->groups[g];
        *group = (struct lockstep){net,
                                   folded,
                                   curve,
                                   epsilon,
                                   MIN(tiles - g * scan->group_rows, scan->group_rows),
                                   &g_array_index(scan->tiles, struct tile, g * scan->group_rows)};
        group->before = aligned_new(canvas_size(group) + WIDEST_VECTOR);
        group->after = aligned_new(canvas_size(group) + WIDEST_VECTOR);
    }
    crew_share(scan->group_count, run_group, &(struct scanning){scan, jobs, results});
    return scan;
}

void scan_free(Scan *scan)
{
    if (!scan)
        return;
    for (size_t g = 0; g < scan->group_count; g++) {
        g_free(scan->groups[g].before);
        g_free(scan->groups[g].after);
    }
    g_array_unref(scan->tiles);
    g_free(scan->groups);
    g_free(scan);
}

void scan_backward(const Scan *scan, const struct scan_derivatives *jobs, float *d_parameters)
{
    g_autoptr(Transposed) transposed = transposed_new(scan->groups[0].net);
    g_autofree float *d_canvas = floats_new(canvas_size(&scan->groups[0]));
    for (size_t g = 0; g < scan->group_count; g++) {
        float *d_guides[MAX_LOCKSTEP_ROWS];
        for (size_t r = 0; r < scan->groups[g].rows; r++)
            d_guides[r] = jobs[scan->groups[g].tiles[r].job].guide;
        visit_cells(scan, g, load_derivative, d_canvas, jobs);
        lockstep_backward(&scan->groups[g], transposed, d_canvas, d_guides, d_parameters);
        visit_cells(scan, g, add_derivative, d_canvas, jobs);
    }
}
