/* Downloads from the Hugging Face model hub, or from the mirror that HF_ENDPOINT names. */
#pragma once

#include "model/base/error.h"

#define HUB_LATEST "main" /* as a revision */

typedef struct hub_file {
    char *name;
    char *url; /* at a fixed commit */
    char *commit;
    char *checksum; /* hex: SHA-256 of the file, or git's SHA-1 of it as a blob */
    size_t size;
} HubFile;

/* Asks the hub about a file. If `absent` is not NULL, a file that the repository lacks sets it, and
 * is no error. */
HubFile *hub_find(const char *repository, const char *revision, const char *name, bool *absent,
                  GError **error);
void hub_file_free(HubFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HubFile, hub_file_free)

/* Continues any earlier attempt. The file gets its name in `folder` only once its checksum holds.
 */
bool hub_download(const HubFile *file, const char *folder, GError **error);
