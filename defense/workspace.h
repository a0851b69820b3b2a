/* What one thread needs of its own to use a pipeline. */
#pragma once

#include "defense/pipeline.h"
#include "model/image/pixel_pool.h"

typedef struct workspace {
    const Pipeline *pipeline;
    ClassifierSession *session;
    GHashTable *encoders; /* to a session, or a tape; each is made when first needed */
    GRand *random; /* the caller's, for repeatable draws; if NULL, they come from the kernel */
    PixelPool *pixel_pool;    /* the caller's, or NULL */
    unsigned refused_formats; /* a bit for each */
} Workspace;

/* A `taped` workspace can take gradients, if the pipeline was opened for them. */
Workspace *workspace_new(const Pipeline *pipeline, bool taped);
void workspace_free(Workspace *workspace);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Workspace, workspace_free)

NetworkSession *workspace_encoder_session(Workspace *workspace, const Encoder *encoder);
Tape *workspace_encoder_tape(Workspace *workspace, const Encoder *encoder); /* if taped */
