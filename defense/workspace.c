#include "defense/workspace.h"

Workspace *workspace_new(const Pipeline *pipeline, bool taped)
{
    Workspace *workspace = g_new0(Workspace, 1);
    workspace->pipeline = pipeline;
    workspace->session = classifier_session_new(pipeline->classifier, taped);
    workspace->encoders = g_hash_table_new_full(
        NULL, NULL, NULL, taped ? (GDestroyNotify)tape_free : (GDestroyNotify)network_session_free);
    return workspace;
}

void workspace_free(Workspace *workspace)
{
    if (!workspace)
        return;
    classifier_session_free(workspace->session);
    g_hash_table_unref(workspace->encoders);
    g_free(workspace);
}

Tape *workspace_encoder_tape(Workspace *workspace, const Encoder *encoder)
{
    if (!g_hash_table_contains(workspace->encoders, encoder))
        g_hash_table_insert(workspace->encoders, (void *)encoder, tape_new(encoder->reverse));
    return g_hash_table_lookup(workspace->encoders, encoder);
}

NetworkSession *workspace_encoder_session(Workspace *workspace, const Encoder *encoder)
{
    if (workspace->session->tape)
        return tape_session(workspace_encoder_tape(workspace, encoder));
    if (!g_hash_table_contains(workspace->encoders, encoder))
        g_hash_table_insert(workspace->encoders, (void *)encoder,
                            network_session_new(encoder->network));
    return g_hash_table_lookup(workspace->encoders, encoder);
}
