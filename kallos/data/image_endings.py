"""What a file's name says of the picture in it."""

# A file so named that is no image gets an error, where another file is passed over.
IMAGE_ENDINGS = (
    *(".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".webp", ".heic", ".heif", ".hif", ".avif"),
    *(".tif", ".tiff", ".bmp", ".gif"),
)
# Most of these start like a TIFF, and would be read as the thumbnail inside.
RAW_ENDINGS = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq"),
    *(".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2"),
    *(".rwl", ".sr2", ".srf", ".srw", ".x3f"),
)
# Pictures in formats that are not read. A `.thm` is the thumbnail of a camera's video.
OTHER_PICTURE_ENDINGS = (
    *(".eps", ".exr", ".hdr", ".ico", ".j2k", ".jp2", ".jxl", ".kra", ".pbm", ".pcx", ".pgm"),
    *(".ppm", ".psb", ".psd", ".svg", ".tga", ".thm", ".xcf"),
)
