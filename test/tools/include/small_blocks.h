/*
 * Included first in a build with AddressSanitizer, which sees a memory context's blocks and not its
 * chunks. With blocks this small, most chunks of the extension's own contexts get a block to
 * themselves, and a reset frees nearly all of them.
 */
#include "postgres.h"

#include "utils/memutils.h"

#undef ALLOCSET_DEFAULT_SIZES
#undef ALLOCSET_SMALL_SIZES
#undef ALLOCSET_START_SMALL_SIZES
#define ALLOCSET_DEFAULT_SIZES 0, 1024, 1024
#define ALLOCSET_SMALL_SIZES ALLOCSET_DEFAULT_SIZES
#define ALLOCSET_START_SMALL_SIZES ALLOCSET_DEFAULT_SIZES
