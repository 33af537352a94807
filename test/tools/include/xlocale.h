/* conda-forge's PostgreSQL 18 includes this header, which glibc no longer has. */
