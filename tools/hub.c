#include "tools/hub.h"

#include "build_config.h"
#include "tools/progress.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(CURL, curl_easy_cleanup)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FILE, fclose)

enum {
    SHA1_DIGITS = 40,
    MAX_RENAMES = 4,
    ATTEMPTS = 4,
};

static char *file_url(const char *repository, const char *revision, const char *name)
{
    const char *endpoint = g_getenv("HF_ENDPOINT");
    g_autofree char *escaped = g_uri_escape_string(revision, NULL, false);
    return g_build_path("/", endpoint && *endpoint ? endpoint : "https://huggingface.co",
                        repository, "resolve", escaped, name, NULL);
}

static CURL *request_new(const char *url)
{
    CURL *request = curl_easy_init();
    curl_easy_setopt(request, CURLOPT_URL, url);
    curl_easy_setopt(request, CURLOPT_USERAGENT, "purify/" PURIFYD_VERSION);
    curl_easy_setopt(request, CURLOPT_CONNECTTIMEOUT, 15L);
    curl_easy_setopt(request, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(request, CURLOPT_LOW_SPEED_TIME, 120L);
    const char *token = g_getenv("HF_TOKEN");
    if (token && *token) { /* libcurl withholds it when a redirect leads to another host */
        curl_easy_setopt(request, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(request, CURLOPT_XOAUTH2_BEARER, token);
    }
    return request;
}

/* The pointer is good until the next call. */
static const char *header(CURL *request, const char *name)
{
    struct curl_header *found = NULL;
    return curl_easy_header(request, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value
                                                                                     : NULL;
}

/* Follows only redirects inside the hub, as for a renamed repository. The checksum is in the
 * hub's own answer, not in that of the storage host that it points to. */
static bool ask(CURL *request, long *status, GError **error)
{
    curl_easy_setopt(request, CURLOPT_NOBODY, 1L);
    for (int hop = 0; hop < MAX_RENAMES; hop++) {
        CURLcode result = curl_easy_perform(request);
        if (result != CURLE_OK)
            return FAIL(error, "cannot reach the model hub: %s", curl_easy_strerror(result));
        curl_easy_getinfo(request, CURLINFO_RESPONSE_CODE, status);
        char *next = NULL;
        curl_easy_getinfo(request, CURLINFO_REDIRECT_URL, &next);
        const char *location = header(request, "Location");
        if (!next || !location || location[0] != '/' || location[1] == '/')
            return true;
        g_autofree char *url = g_strdup(next);
        curl_easy_setopt(request, CURLOPT_URL, url);
    }
    return FAIL(error, "the model hub redirects in a loop");
}

static char *checksum_of(CURL *request)
{
    const char *tag = header(request, "X-Linked-Etag");
    tag = tag ? tag : header(request, "ETag");
    g_auto(GStrv) parts = g_regex_split_simple("^(?:W/)?\"?([0-9a-f]{64}|[0-9a-f]{40})\"?$",
                                               tag ? tag : "", G_REGEX_RAW, 0);
    return g_strv_length(parts) > 1 ? g_strdup(parts[1]) : NULL;
}

HubFile *hub_find(const char *repository, const char *revision, const char *name, bool *absent,
                  GError **error)
{
    g_autofree char *url = file_url(repository, revision, name);
    g_autoptr(CURL) request = request_new(url);
    long status = 0;
    if (!ask(request, &status, error))
        return NULL;
    if (status == 404 && absent) {
        *absent = true;
        return NULL;
    }
    if (status == 404 && !g_str_equal(revision, HUB_LATEST)) /* so the repository exists */
        return FAIL_NULL(error, "%s has no %s, and purifyd reads no other form of it", repository,
                         name);
    if (status == 401 || status == 403 || status == 404)
        return FAIL_NULL(error,
                         "the model hub has no %s in %s (HTTP %ld); check the name, and set "
                         "HF_TOKEN for a private or gated model",
                         name, repository, status);
    if (status >= 400)
        return FAIL_NULL(error, "the model hub answered HTTP %ld; try again later", status);

    g_autoptr(HubFile) file = g_new0(HubFile, 1);
    const char *commit = header(request, "X-Repo-Commit");
    file->commit = g_strdup(commit ? commit : revision);
    file->name = g_strdup(name);
    file->url = file_url(repository, file->commit, name);
    file->checksum = checksum_of(request);
    const char *size = header(request, "X-Linked-Size");
    size = size ? size : header(request, "Content-Length");
    if (!file->checksum || !size)
        return FAIL_NULL(error, "the model hub gave no checksum or size for %s", name);
    file->size = g_ascii_strtoull(size, NULL, 10);
    return g_steal_pointer(&file);
}

void hub_file_free(HubFile *file)
{
    if (!file)
        return;
    g_free(file->name);
    g_free(file->url);
    g_free(file->commit);
    g_free(file->checksum);
    g_free(file);
}

struct transfer {
    FILE *partial;
    size_t size, done;
    struct progress progress;
    int write_errno;
};

static size_t receive(char *data, G_GNUC_UNUSED size_t one, size_t count, void *context)
{
    struct transfer *transfer = context;
    if (count > transfer->size - transfer->done)
        return 0;
    size_t written = fwrite(data, 1, count, transfer->partial);
    if (written < count)
        transfer->write_errno = errno;
    transfer->done += written;
    progress_show(&transfer->progress, (double)transfer->done, "%.1f MB",
                  (double)transfer->done / 1e6);
    return written;
}

/* Appends to `partial` until it is whole, through a few dropped connections. */
static bool fetch_rest(const HubFile *file, FILE *partial, GError **error)
{
    fseeko(partial, 0, SEEK_END);
    struct transfer transfer = {
        .partial = partial, .size = file->size, .done = (size_t)ftello(partial)};
    if (transfer.done > 0)
        fprintf(stderr, "resuming %s from byte %zu\n", file->name, transfer.done);
    transfer.progress = progress_start(file->name, (double)transfer.done, (double)file->size);
    CURLcode result = CURLE_OK;
    for (int attempt = 0; attempt < ATTEMPTS && transfer.done < file->size; attempt++) {
        g_autoptr(CURL) request = request_new(file->url);
        curl_easy_setopt(request, CURLOPT_FOLLOWLOCATION, 1L);
        curl_easy_setopt(request, CURLOPT_MAXREDIRS, 8L);
        curl_easy_setopt(request, CURLOPT_FAILONERROR, 1L);
        curl_easy_setopt(request, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)transfer.done);
        curl_easy_setopt(request, CURLOPT_WRITEFUNCTION, receive);
        curl_easy_setopt(request, CURLOPT_WRITEDATA, &transfer);
        result = curl_easy_perform(request);
        long status = 0;
        curl_easy_getinfo(request, CURLINFO_RESPONSE_CODE, &status);
        if (status >= 400 && status < 500)
            return FAIL(error, "the model hub refused to send %s (HTTP %ld)", file->name, status);
        bool cannot_resume = result == CURLE_RANGE_ERROR;
        if (transfer.write_errno || fflush(partial) != 0 ||
            (cannot_resume && ftruncate(fileno(partial), 0) != 0))
            return FAIL(error, "cannot write %s: %s", file->name,
                        g_strerror(transfer.write_errno ? transfer.write_errno : errno));
        if (cannot_resume)
            transfer.done = 0;
    }
    progress_erase();
    return transfer.done >= file->size ||
           FAIL(error, "the download of %s broke off (%s); run the command again to resume",
                file->name, curl_easy_strerror(result));
}

/* Returns the checksum of `partial` in the hub's form, or nullptr with errno set. */
static char *compute_checksum(const HubFile *file, FILE *partial)
{
    bool git_blob = strlen(file->checksum) == SHA1_DIGITS;
    g_autoptr(GChecksum) sum = g_checksum_new(git_blob ? G_CHECKSUM_SHA1 : G_CHECKSUM_SHA256);
    uint8_t buffer[1 << 16];
    if (git_blob)
        g_checksum_update(sum, buffer,
                          g_snprintf((char *)buffer, sizeof buffer, "blob %zu", file->size) + 1);
    if (fseek(partial, 0, SEEK_SET) != 0)
        return nullptr;
    while (!feof(partial) && !ferror(partial))
        g_checksum_update(sum, buffer, (gssize)fread(buffer, 1, sizeof buffer, partial));
    return ferror(partial) ? nullptr : g_strdup(g_checksum_get_string(sum));
}

bool hub_download(const HubFile *file, const char *folder, GError **error)
{
    /* The checksum in the name keeps one version from being resumed with another's bytes. */
    g_autofree char *path = g_build_filename(folder, file->name, NULL);
    g_autofree char *partial_path = g_strdup_printf("%s.%.16s.partial", path, file->checksum);
    g_autoptr(FILE) partial = fopen(partial_path, "a+be");
    if (!partial)
        return FAIL(error, "cannot write %s: %s", partial_path, g_strerror(errno));
    if (!fetch_rest(file, partial, error))
        return false;
    g_autofree char *checksum = compute_checksum(file, partial);
    if (!checksum)
        return FAIL(error, "cannot read %s: %s", partial_path, g_strerror(errno));
    if (!g_str_equal(checksum, file->checksum)) {
        unlink(partial_path);
        return FAIL(error, "%s does not match the hub's checksum, and was deleted; try again",
                    file->name);
    }
    if (fsync(fileno(partial)) != 0 || rename(partial_path, path) != 0)
        return FAIL(error, "cannot write %s: %s", path, g_strerror(errno));
    return true;
}
