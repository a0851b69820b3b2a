/* A TLS certificate chain with its private key. It is counted, since a connection keeps the one
 * that it began with. */
#pragma once

#include "model/base/error.h"

#include <gnutls/gnutls.h>
#include <stdatomic.h>

#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

typedef struct certificate {
    atomic_size_t holders;
    char *chain, *key; /* as PEM */
    gnutls_certificate_credentials_t credentials;
} Certificate;

/* Refuses a key that is not the certificate's. */
Certificate *certificate_read(const char *chain_path, const char *key_path, GError **error);

/* Both accept NULL. */
Certificate *certificate_hold(Certificate *certificate);
void certificate_release(Certificate *certificate);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Certificate, certificate_release)
