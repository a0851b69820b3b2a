#include "daemon/certificate.h"

#include "daemon/log.h"

#include <gnutls/x509.h>
#include <string.h>

/* Only a warning, so that a renewal that failed does not also keep the daemon from starting. */
static void warn_if_expired(const gnutls_datum_t *chain, const char *path)
{
    gnutls_x509_crt_t first = NULL;
    if (gnutls_x509_crt_init(&first) < 0)
        return;
    if (gnutls_x509_crt_import(first, chain, GNUTLS_X509_FMT_PEM) >= 0 &&
        gnutls_x509_crt_get_expiration_time(first) < time(NULL))
        log_line(LEVEL_WARNING, "%s: warning: the certificate has expired", path);
    gnutls_x509_crt_deinit(first);
}

Certificate *certificate_read(const char *chain_path, const char *key_path, GError **error)
{
    g_autoptr(Certificate) certificate = g_new0(Certificate, 1);
    certificate->holders = 1;
    if (!g_file_get_contents(chain_path, &certificate->chain, NULL, error) ||
        !g_file_get_contents(key_path, &certificate->key, NULL, error))
        return NULL;
    const gnutls_datum_t chain = {(unsigned char *)certificate->chain, strlen(certificate->chain)};
    const gnutls_datum_t key = {(unsigned char *)certificate->key, strlen(certificate->key)};
    int status = gnutls_certificate_allocate_credentials(&certificate->credentials);
    if (status >= 0)
        status = gnutls_certificate_set_x509_key_mem(certificate->credentials, &chain, &key,
                                                     GNUTLS_X509_FMT_PEM);
    if (status < 0)
        return FAIL_NULL(error,
                         "%s and %s must be a certificate and its unencrypted key, in PEM: %s",
                         chain_path, key_path, gnutls_strerror(status));
    warn_if_expired(&chain, chain_path);
    return g_steal_pointer(&certificate);
}

Certificate *certificate_hold(Certificate *certificate)
{
    if (certificate)
        certificate->holders++;
    return certificate;
}

void certificate_release(Certificate *certificate)
{
    if (!certificate || --certificate->holders > 0)
        return;
    if (certificate->credentials)
        gnutls_certificate_free_credentials(certificate->credentials);
    g_free(certificate->chain);
    g_free(certificate->key);
    g_free(certificate);
}
