#include "model/image/formats.h"

#include <string.h>

const char *const format_names[] = {"jpeg", "png",  "webp", "gif", "bmp",
                                    "tiff", "heic", "avif", NULL};

#define BYTES(text) text, sizeof(text) - 1
#define ANY_16 "????????????????"

static const struct signature signatures[] = {
    {FORMAT_JPEG, "JPEG", BYTES("\xff\xd8\xff")},
    {FORMAT_PNG, "PNG", BYTES("\x89PNG\r\n\x1a\n")},
    {FORMAT_WEBP, "WebP", BYTES("RIFF????WEBP")},
    {FORMAT_GIF, "GIF", BYTES("GIF8?a")},
    {FORMAT_BMP, "BMP", BYTES("BM?????????????\0\0\0")},
    {FORMAT_FOREIGN, "Canon raw", BYTES("II*\0????CR")},
    {FORMAT_TIFF, "TIFF", BYTES("II*\0")},
    {FORMAT_TIFF, "TIFF", BYTES("MM\0*")},
    {FORMAT_TIFF, "TIFF", BYTES("II+\0")},
    {FORMAT_TIFF, "TIFF", BYTES("MM\0+")},
    {FORMAT_AVIF, "AVIF", BYTES("????ftypavi")},
    {FORMAT_AVIF, "AVIF", BYTES("????ftypm?f1"), "avif"},
    {FORMAT_HEIC, "HEIC", BYTES("????ftypm?f1")},
    {FORMAT_HEIC, "HEIC", BYTES("????ftyphe")},
    {FORMAT_FOREIGN, "Canon raw", BYTES("????ftypcrx")},
    {FORMAT_FOREIGN, "MP4 or QuickTime video", BYTES("????ftyp")},
    {FORMAT_FOREIGN, "WebM or Matroska video", BYTES("\x1a\x45\xdf\xa3")},
    {FORMAT_FOREIGN, "AVI video", BYTES("RIFF????AVI")},
    {FORMAT_FOREIGN, "JPEG XL", BYTES("\xff\x0a")},
    {FORMAT_FOREIGN, "JPEG XL", BYTES("????JXL \r\n")},
    {FORMAT_FOREIGN, "JPEG 2000", BYTES("????jP  \r\n")},
    {FORMAT_FOREIGN, "JPEG 2000", BYTES("\xff\x4f\xff\x51")},
    {FORMAT_FOREIGN, "JPEG XR", BYTES("II\xbc")},
    {FORMAT_FOREIGN, "Fujifilm raw", BYTES("FUJIFILM")},
    {FORMAT_FOREIGN, "Olympus raw", BYTES("IIRO")},
    {FORMAT_FOREIGN, "Panasonic raw", BYTES("IIU\0")},
    {FORMAT_FOREIGN, "Photoshop PSD", BYTES("8BPS")},
    {FORMAT_FOREIGN, "GIMP XCF", BYTES("gimp xcf")},
    {FORMAT_FOREIGN, "ICO", BYTES("\0\0\1\0?\0")},
    {FORMAT_FOREIGN, "ICNS", BYTES("icns")},
    {FORMAT_FOREIGN, "TGA", BYTES("\0\0\2\0\0\0\0\0")},
    {FORMAT_FOREIGN, "TGA", BYTES("\0\0\n\0\0\0\0\0")},
    {FORMAT_FOREIGN, "PCX", BYTES("\n?\1")},
    {FORMAT_FOREIGN, "SGI", BYTES("\1\xda")},
    {FORMAT_FOREIGN, "Netpbm (PBM, PGM or PPM)", BYTES("P?\n")},
    {FORMAT_FOREIGN, "QOI", BYTES("qoif")},
    {FORMAT_FOREIGN, "DDS", BYTES("DDS ")},
    {FORMAT_FOREIGN, "OpenEXR", BYTES("v/1\1")},
    {FORMAT_FOREIGN, "Radiance HDR", BYTES("#?RADIANCE")},
    {FORMAT_FOREIGN, "DICOM",
     BYTES(ANY_16 ANY_16 ANY_16 ANY_16 ANY_16 ANY_16 ANY_16 ANY_16 "DICM")},
    {FORMAT_FOREIGN, "a NumPy array", BYTES("\x93NUMPY")},
    {FORMAT_FOREIGN, "PDF", BYTES("%PDF-")},
    {FORMAT_FOREIGN, "PostScript", BYTES("%!PS")},
    {FORMAT_FOREIGN, "HTML", BYTES(""), "<html"},
    {FORMAT_FOREIGN, "SVG", BYTES(""), "<svg"},
    {FORMAT_FOREIGN, "ZIP", BYTES("PK\3\4")},
    {FORMAT_FOREIGN, "gzip", BYTES("\x1f\x8b")},
};

static bool matches(const struct signature *signature, const uint8_t *bytes, size_t size)
{
    if (size < signature->length && signature->format > FORMAT_WEBP)
        return false;
    for (size_t i = 0; i < MIN(size, signature->length); i++)
        if (signature->start[i] != '?' && (uint8_t)signature->start[i] != bytes[i])
            return false;
    const char *mention = signature->mention;
    return !mention || memmem(bytes, MIN(size, FORMAT_SNIFF_BYTES), mention, strlen(mention));
}

const struct signature *format_of(const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; size > 0 && i < G_N_ELEMENTS(signatures); i++)
        if (matches(&signatures[i], bytes, size))
            return &signatures[i];
    return NULL;
}

bool is_picture(const uint8_t *bytes, size_t size)
{
    const struct signature *signature = format_of(bytes, size);
    return signature && signature->format != FORMAT_FOREIGN && size >= signature->length;
}

bool has_image_extension(const char *path)
{
    return g_regex_match_simple("\\.(jpe?g|png|webp|gif|bmp|tiff?|hei[cf]|avif)$", path,
                                G_REGEX_RAW | G_REGEX_CASELESS, 0);
}
