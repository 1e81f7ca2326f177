/* One arena and small thread caches, so that memory does not grow with the number of cores or threads. */
#define SETTINGS "narenas:1,tcache_max:8192,dirty_decay_ms:2000"

/* jemalloc reads the first name where it replaces the system's malloc, as on Linux, and the second elsewhere. */
const char *malloc_conf = SETTINGS;
const char *_rjem_malloc_conf = SETTINGS;
