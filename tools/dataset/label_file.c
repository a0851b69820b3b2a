/* Nothing about the layout is assumed. The separator and the file column are those under which
 * most rows name an image, and the label column is the one whose values are all classes. */
#include "tools/dataset/label_file.h"

#include "tools/image_folder.h"
#include "tools/output.h"

#include <csv.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_FILE SIZE_MAX

enum {
    MAX_COLUMNS = 64 /* further ones are ignored */
};

/* Finding files. A row may give the path, or just the name, with or without the extension, and in
 * another case. */

enum spelling {
    BY_EXACT_PATH,
    BY_PATH,
    BY_PATH_STEM,
    BY_NAME,
    BY_NAME_STEM,
    SPELLINGS,
};

typedef struct file_index {
    GHashTable *by[SPELLINGS]; /* to the file's position, or NO_FILE if several match */
} FileIndex;

static void file_index_clear(FileIndex *index)
{
    for (size_t i = 0; i < SPELLINGS; i++)
        g_hash_table_unref(index->by[i]);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FileIndex, file_index_clear)

/* macOS stores accents apart from their letters, and Windows writes backslashes. */
static char *path_key(const char *path)
{
    g_autofree char *valid = g_utf8_make_valid(path, -1);
    return g_strdelimit(g_utf8_normalize(valid, -1, G_NORMALIZE_NFC), "\\", '/');
}

static FileIndex index_files(const GPtrArray *files)
{
    FileIndex index;
    for (size_t i = 0; i < SPELLINGS; i++)
        index.by[i] = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (size_t f = 0; f < files->len; f++) {
        char *exact = path_key(files->pdata[f]);
        char *path = g_utf8_casefold(exact, -1);
        char *name = g_path_get_basename(path);
        char *keys[SPELLINGS] = {exact, path, without_extension(path), name,
                                 without_extension(name)};
        for (size_t i = 0; i < SPELLINGS; i++) {
            size_t value = g_hash_table_contains(index.by[i], keys[i]) ? NO_FILE : f;
            g_hash_table_insert(index.by[i], keys[i], g_memdup2(&value, sizeof value));
        }
    }
    return index;
}

struct match {
    size_t file; /* or NO_FILE */
    enum spelling spelling;
    const char *prefix; /* interned: the leading folders that had to be left out */
};

/* A path may start outside the folder: on another machine, say. */
static struct match find_file(const FileIndex *index, const char *text)
{
    g_autofree char *key = path_key(text);
    const char *start = g_str_has_prefix(key, "./") ? key + 2 : key;
    const char *tail = start;
    for (size_t ways = SPELLINGS; tail; ways = BY_NAME) {
        g_autofree char *folded = g_utf8_casefold(tail, -1);
        for (size_t way = 0; way < ways; way++) {
            const size_t *found =
                g_hash_table_lookup(index->by[way], way == BY_EXACT_PATH ? tail : folded);
            g_autofree char *prefix = found ? g_strndup(start, tail - start) : NULL;
            if (found)
                return (struct match){*found, way, g_intern_string(prefix)};
        }
        tail = strchr(tail, '/') ? strchr(tail, '/') + 1 : NULL;
    }
    return (struct match){NO_FILE};
}

/* Cutting the text into rows. */

struct cutter {
    GPtrArray *rows, *row;
};

static GPtrArray *row_new(void)
{
    return g_ptr_array_new_with_free_func(g_free);
}

static const char *cell(const GPtrArray *row, size_t column)
{
    return column < row->len ? row->pdata[column] : "";
}

static void end_field(void *field, size_t size, void *context)
{
    const struct cutter *cutter = context;
    g_autoptr(GString) text = g_string_new_len(field, (gssize)size);
    g_string_replace(text, "\xc2\xa0", " ", 0); /* a no-break space */
    if (cutter->row->len < MAX_COLUMNS)
        g_ptr_array_add(cutter->row, g_strstrip(g_strdup(text->str)));
}

/* Blank rows are dropped, and so is Excel's "sep=" line. */
static void end_row(G_GNUC_UNUSED int terminator, void *context)
{
    struct cutter *cutter = context;
    g_autoptr(GPtrArray) row = cutter->row;
    cutter->row = row_new();
    bool blank = true;
    for (size_t column = 0; column < row->len; column++)
        blank &= !*cell(row, column);
    if (!blank && !g_str_has_prefix(cell(row, 0), "sep="))
        g_ptr_array_add(cutter->rows, g_steal_pointer(&row));
}

static int is_space(unsigned char c)
{
    return c == ' ';
}

/* NULL if a quote is never closed. */
static GPtrArray *cut_rows(const char *text, char separator)
{
    g_autoptr(GPtrArray) rows = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    struct cutter cutter = {rows, row_new()};
    struct csv_parser parser;
    csv_init(&parser, 0);
    csv_set_delim(&parser, separator);
    csv_set_space_func(&parser, is_space);
    csv_parse(&parser, text, strlen(text), end_field, end_row, &cutter);
    csv_set_opts(&parser, CSV_STRICT | CSV_STRICT_FINI);
    bool closed = csv_fini(&parser, end_field, end_row, &cutter) == 0;
    csv_free(&parser);
    g_ptr_array_unref(cutter.row);
    return closed ? g_steal_pointer(&rows) : NULL;
}

/* Working out the layout. */

typedef struct sheet {
    GPtrArray *rows;
    size_t columns, file_column;
    size_t evidence; /* that the file column is one */
} Sheet;

static void sheet_clear(Sheet *sheet)
{
    g_clear_pointer(&sheet->rows, g_ptr_array_unref);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Sheet, sheet_clear)

/* Where images are named 0.png, 1.png and so on, a column of indices names some of them too. So a
 * file counts once, and more with its extension. */
static size_t column_evidence(const GPtrArray *rows, size_t column, const FileIndex *index)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    size_t evidence = 0;
    for (size_t r = 0; r < rows->len; r++) {
        const GPtrArray *row = rows->pdata[r];
        if (row->len < 2 || !g_hash_table_add(seen, (char *)cell(row, column)))
            continue;
        struct match match = find_file(index, cell(row, column));
        if (match.file != NO_FILE)
            evidence += match.spelling == BY_PATH_STEM || match.spelling == BY_NAME_STEM ? 1 : 2;
    }
    return evidence;
}

static bool find_layout(Sheet *sheet, const char *text, const FileIndex *index, GError **error)
{
    bool quote_left_open = false;
    for (const char *separator = ",;\t|"; *separator; separator++) {
        g_autoptr(GPtrArray) rows =
            strchr(text, *separator) ? cut_rows(text, *separator) : row_new();
        quote_left_open |= !rows;
        size_t columns = 0;
        for (size_t r = 0; rows && r < rows->len; r++)
            columns = MAX(columns, ((const GPtrArray *)rows->pdata[r])->len);
        for (size_t column = 0; column < columns; column++) {
            size_t evidence = column_evidence(rows, column, index);
            if (evidence > sheet->evidence) {
                sheet_clear(sheet);
                *sheet = (Sheet){g_ptr_array_ref(rows), columns, column, evidence};
            }
        }
    }
    if (!sheet->rows && quote_left_open)
        return FAIL(error, "a quote is never closed");
    return sheet->rows || FAIL(error, "no row names an image in its folder; each needs a file and "
                                      "a class, with a comma, a semicolon or a tab between");
}

/* The rows that name an image. */
typedef struct entries {
    GPtrArray *rows, *header; /* both borrow from the sheet; the header may be NULL */
    GArray *files;
} Entries;

static void entries_clear(Entries *entries)
{
    g_ptr_array_unref(entries->rows);
    g_array_unref(entries->files);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Entries, entries_clear)

static bool is_class(const char *text, const ClassNames *names)
{
    size_t index = 0;
    return class_names_resolve(names, &text, 1, &index, NULL);
}

/* A header's cells are neither classes nor, by their look, images. */
static bool could_be_header(const GPtrArray *row, size_t file_column, const ClassNames *names)
{
    for (size_t column = 0; column < row->len; column++)
        if (column == file_column ? has_image_extension(cell(row, column))
                                  : is_class(cell(row, column), names))
            return false;
    return true;
}

/* Rows that reach their files from different places are for different folders. */
static bool check_prefix(const char **common, struct match match, GError **error)
{
    const char *earlier = *common ? *common : match.prefix;
    *common = match.prefix;
    return earlier == match.prefix ||
           FAIL(error,
                "rows that start with '%s' and with '%s' both seem to name images here; keep only "
                "those for this folder",
                earlier, match.prefix);
}

static bool list_entries(Entries *entries, const Sheet *sheet, const FileIndex *index,
                         const ClassNames *names, GPtrArray *missing, GError **error)
{
    bool some_are_inside = false;
    for (size_t r = 0; r < sheet->rows->len && !some_are_inside; r++) {
        struct match match = find_file(index, cell(sheet->rows->pdata[r], sheet->file_column));
        some_are_inside = match.file != NO_FILE && !*match.prefix;
    }
    const char *prefix = NULL;
    for (size_t r = 0; r < sheet->rows->len; r++) {
        GPtrArray *row = sheet->rows->pdata[r];
        struct match match = find_file(index, cell(row, sheet->file_column));
        bool comment = cell(row, 0)[0] == '#' &&
                       (match.file == NO_FILE || *match.prefix || sheet->file_column > 0);
        if (match.file != NO_FILE && !comment && !(some_are_inside && *match.prefix)) {
            if (!check_prefix(&prefix, match, error))
                return false;
            g_ptr_array_add(entries->rows, row);
            g_array_append_val(entries->files, match.file);
        } else if (entries->rows->len == 0 && could_be_header(row, sheet->file_column, names)) {
            entries->header = row;
        } else if (row->len > 1 && !comment) {
            g_ptr_array_add(missing, g_strdup(cell(row, sheet->file_column)));
        }
    }
    return true;
}

/* Writes a class for each entry, or UNLABELLED for an empty cell. */
static bool read_column(const Entries *entries, size_t column, const ClassNames *names,
                        size_t *classes, GError **error)
{
    size_t count = entries->rows->len;
    g_autofree const char **texts = g_new(const char *, count);
    g_autofree size_t *found = g_new(size_t, count);
    size_t filled = 0;
    for (size_t r = 0; r < count; r++)
        if (*cell(entries->rows->pdata[r], column))
            texts[filled++] = cell(entries->rows->pdata[r], column);
    if (filled == 0)
        return FAIL(error, "column %zu has no classes", column + 1);
    if (!class_names_resolve(names, texts, filled, found, error))
        return false;
    for (size_t r = 0, next = 0; r < count; r++)
        classes[r] = *cell(entries->rows->pdata[r], column) ? found[next++] : UNLABELLED;
    return true;
}

static bool is_headed_as_truth(const Entries *entries, size_t column)
{
    return entries->header &&
           g_regex_match_simple("^((true|ground.?truth|gt).?)?((label|class|category)s?.?"
                                "(id|idx|index|name)?|(ground.?)?truth|gt|y|y.?true)$",
                                cell(entries->header, column), G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

static bool is_mostly_classes(const Entries *entries, size_t column, const ClassNames *names)
{
    size_t classes = 0;
    for (size_t r = 0; r < entries->rows->len; r++)
        classes += is_class(cell(entries->rows->pdata[r], column), names);
    return 2 * classes > entries->rows->len;
}

/* The columns headed as the truth, or else all that hold classes, must agree. One with no heading
 * under a header is pandas' row numbers. */
static bool read_classes(const Sheet *sheet, const Entries *entries, const ClassNames *names,
                         size_t *classes, GError **error)
{
    bool headed = false;
    for (size_t column = 0; column < sheet->columns; column++)
        headed |= column != sheet->file_column && is_headed_as_truth(entries, column);
    size_t bytes = entries->rows->len * sizeof *classes;
    g_autofree size_t *candidate = g_malloc(bytes);
    g_autoptr(GError) first_failure = NULL;
    size_t chosen = SIZE_MAX;
    for (size_t step = 1; step < sheet->columns; step++) {
        size_t column = (sheet->file_column + step) % sheet->columns;
        if (headed ? !is_headed_as_truth(entries, column)
                   : sheet->columns > 2 && entries->header && !*cell(entries->header, column))
            continue;
        g_autoptr(GError) failure = NULL;
        if (!read_column(entries, column, names, candidate, &failure)) {
            if (is_mostly_classes(entries, column, names))
                return FAIL(error, "%s", failure->message);
            if (!first_failure)
                first_failure = g_steal_pointer(&failure);
            continue;
        }
        if (chosen != SIZE_MAX && memcmp(candidate, classes, bytes) != 0)
            return FAIL(error,
                        "columns %zu and %zu both hold classes, and differ; head the right one "
                        "'label'",
                        chosen + 1, column + 1);
        chosen = column;
        memcpy(classes, candidate, bytes);
    }
    return chosen != SIZE_MAX ||
           FAIL(error, "%s", first_failure ? first_failure->message : "no column holds classes");
}

static char *read_text(const char *path, GError **error)
{
    g_autofree char *text = NULL;
    size_t size = 0;
    if (!g_file_get_contents(path, &text, &size, error))
        return NULL;
    if (!g_utf8_validate_len(text, size, NULL))
        return FAIL_NULL(error, "it is not text in UTF-8; save it as \"CSV UTF-8\"");
    GString *plain = g_string_new(text);
    g_string_replace(plain, BYTE_ORDER_MARK, "", 0);
    return g_string_free(plain, false);
}

bool label_file_read(const char *path, const GPtrArray *files, const ClassNames *names,
                     size_t *labels, GPtrArray *missing, GError **error)
{
    g_autofree char *text = read_text(path, error);
    g_auto(FileIndex) index = index_files(files);
    g_auto(Sheet) sheet = {0};
    if (!text || !find_layout(&sheet, text, &index, error))
        return false;
    g_auto(Entries) entries = {g_ptr_array_new(), NULL, g_array_new(false, false, sizeof(size_t))};
    if (!list_entries(&entries, &sheet, &index, names, missing, error))
        return false;
    g_autofree size_t *classes = g_new0(size_t, entries.rows->len);
    if (!read_classes(&sheet, &entries, names, classes, error))
        return false;

    for (size_t f = 0; f < files->len; f++)
        labels[f] = UNLABELLED;
    for (size_t r = 0; r < entries.rows->len; r++) {
        size_t file = g_array_index(entries.files, size_t, r);
        if (classes[r] == UNLABELLED)
            continue;
        if (labels[file] != UNLABELLED && labels[file] != classes[r])
            return FAIL(error, "%s has two classes, %zu and %zu", (char *)files->pdata[file],
                        labels[file], classes[r]);
        labels[file] = classes[r];
    }
    return true;
}

void label_file_append(GString *text, const char *file, const ClassNames *names, size_t label)
{
    g_autofree char *class = class_names_spell(names, label);
    csv_append_path(text, file, ',');
    csv_append_text(text, class, '\n');
}
