#include "tools/dataset/class_names.h"

#include "model/base/paths.h"

#include <math.h>

enum {
    IMAGENET_CLASSES = 1000
};

#define SEVERAL SIZE_MAX

/* Earlier kinds win, so "missile" is the class of that name and not "projectile, missile". */
enum name_kind {
    EXACT_LABEL,
    WHOLE_LABEL,
    FIRST_SYNONYM,
    OTHER_NAME,
    NAME_KINDS,
};

struct class_names {
    const Classifier *classifier;
    GHashTable *by_kind[NAME_KINDS]; /* to an index, or SEVERAL */
};

static char *key_of(const char *text, enum name_kind kind)
{
    if (kind == EXACT_LABEL)
        return g_strdup(text);
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    g_autofree char *plain = g_utf8_normalize(valid, -1, G_NORMALIZE_ALL);
    return g_strstrip(g_strdelimit(g_utf8_casefold(plain, -1), "_", ' '));
}

static void add_name(ClassNames *names, enum name_kind kind, const char *text, size_t index)
{
    char *key = key_of(text, kind);
    const size_t *known = g_hash_table_lookup(names->by_kind[kind], key);
    size_t value = known && *known != index ? SEVERAL : index;
    g_hash_table_insert(names->by_kind[kind], key, g_memdup2(&value, sizeof value));
}

/* Only for a classifier that has ImageNet's classes, which its first label shows. */
static void add_synsets(ClassNames *names)
{
    const Classifier *classifier = names->classifier;
    g_autofree char *path = paths_resolve("shipped:imagenet/synsets.txt", NULL);
    g_autofree char *text = NULL;
    if (classifier->classes != IMAGENET_CLASSES ||
        !g_str_has_prefix(classifier_label(classifier, 0), "tench") ||
        !g_file_get_contents(path, &text, NULL, NULL))
        return;
    g_auto(GStrv) ids = g_strsplit(text, "\n", -1);
    for (size_t i = 0; i < IMAGENET_CLASSES && ids[i]; i++)
        add_name(names, OTHER_NAME, ids[i], i);
}

ClassNames *class_names_new(const Classifier *classifier)
{
    ClassNames *names = g_new(ClassNames, 1);
    names->classifier = classifier;
    for (size_t kind = 0; kind < NAME_KINDS; kind++)
        names->by_kind[kind] = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (size_t i = 0; i < classifier->classes; i++) {
        const char *label = classifier_label(classifier, i);
        add_name(names, EXACT_LABEL, label, i);
        add_name(names, WHOLE_LABEL, label, i);
        g_auto(GStrv) synonyms = g_strsplit(label, ",", -1);
        for (char **synonym = synonyms; *synonym; synonym++)
            add_name(names, synonym == synonyms ? FIRST_SYNONYM : OTHER_NAME, *synonym, i);
    }
    add_synsets(names);
    return names;
}

void class_names_free(ClassNames *names)
{
    for (size_t kind = 0; names && kind < NAME_KINDS; kind++)
        g_hash_table_unref(names->by_kind[kind]);
    g_free(names);
}

static const size_t *find_name(const ClassNames *names, const char *text)
{
    const size_t *found = NULL;
    for (size_t kind = 0; kind < NAME_KINDS && !found; kind++) {
        g_autofree char *key = key_of(text, kind);
        found = g_hash_table_lookup(names->by_kind[kind], key);
    }
    return found;
}

/* Spreadsheets, pandas and NumPy write 3 as "3,0", "3.0" and "3.0e+00". NaN if the text is no whole
 * number. */
static double whole_number(const char *text)
{
    g_autofree char *dotted = g_strdelimit(g_strdup(text), ",", '.');
    char *end = NULL;
    double value = g_ascii_strtod(dotted, &end);
    bool decimal = dotted[strspn(dotted, "0123456789.eE+-")] == '\0';
    return decimal && end != dotted && !*end && value == floor(value) ? value : NAN;
}

static bool resolve(const ClassNames *names, const char *text, bool numbers_are_labels,
                    size_t *index, GError **error)
{
    const Classifier *classifier = names->classifier;
    double number = whole_number(text);
    if (!isnan(number) && !numbers_are_labels) {
        if (number < 0 || number >= (double)classifier->classes)
            return FAIL(error, "there is no class %s: the classifier's indices go from 0 to %zu",
                        text, classifier->classes - 1);
        *index = (size_t)number;
        return true;
    }
    const size_t *found = find_name(names, text);
    if (!found)
        return FAIL(error,
                    "'%s' is not one of the classifier's classes; use its labels, such as '%s', or "
                    "their indices",
                    text, classifier_label(classifier, 0));
    *index = *found;
    return *found != SEVERAL ||
           FAIL(error, "the classifier has several classes named '%s'; use the index", text);
}

bool class_names_resolve(const ClassNames *names, const char *const *texts, size_t count,
                         size_t *classes, GError **error)
{
    bool numbers_are_labels = true;
    for (size_t i = 0; i < count && numbers_are_labels; i++)
        numbers_are_labels = isnan(whole_number(texts[i])) || find_name(names, texts[i]);
    for (size_t i = 0; i < count; i++)
        if (!resolve(names, texts[i], numbers_are_labels, &classes[i], error))
            return false;
    return true;
}

char *class_names_spell(const ClassNames *names, size_t index)
{
    const char *label = classifier_label(names->classifier, index);
    const size_t *found = find_name(names, label);
    bool usable = found && *found == index && g_utf8_validate(label, -1, NULL) &&
                  g_unichar_isalnum(g_utf8_get_char(label));
    return usable ? g_strdup(label) : g_strdup_printf("%zu", index);
}
