/* What the decoders of each format share. */
#pragma once

#include "model/image/decode.h"

/* Fills picture->stored and picture->turn. After a failure, the caller frees what is there. */
typedef bool decoder(Picture *picture, const uint8_t *bytes, size_t size, GError **error);

decoder decode_jpeg, decode_png, decode_webp;
decoder decode_gif, decode_bmp, decode_tiff, decode_heic, decode_avif; /* each a build feature */

/* Checks the size against the limits, then makes room for `channels` bytes a pixel. */
bool picture_allocate(Picture *picture, size_t width, size_t height, size_t channels,
                      GError **error);

/* Turns RGBA, in the room made for four channels, into RGB on white. */
void picture_flatten_alpha(Picture *picture);

/* Hands on a HEIC's or AVIF's failure, unless the cause is that the file ends early. */
bool fail_in_boxes(GError *failure, const char *title, const uint8_t *bytes, size_t size,
                   GError **error);

/* By its number in EXIF and TIFF. */
void picture_orient(Picture *picture, size_t orientation);

/* Takes the orientation from EXIF data, with or without its "Exif" prefix. */
void picture_read_exif(Picture *picture, const uint8_t *exif, size_t size);

#define EXIF_PREFIX "Exif\0" /* and the string's own terminator */

bool has_exif_prefix(const uint8_t *bytes, size_t size);
