/* conda-forge builds PostgreSQL 18 against an old glibc, so its headers ask for this one, which glibc has dropped. */
#include <locale.h>
