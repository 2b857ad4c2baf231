/* Rank tables: JSON files that list a job's ranks and their hosts. See docs/rank-tables.md. */
#ifndef TUTTI_TABLE_H
#define TUTTI_TABLE_H

#include <tutti/tutti.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A table never changes, and any thread may read it. */
typedef struct tutti_table tutti_table;

/* TUTTI_ERROR_SYSTEM if the file cannot be read, and TUTTI_ERROR_INVALID_ARGUMENT if it is no valid
 * table. Nothing is connected to. */
TUTTI_API tutti_status tutti_table_load(const char* path, tutti_table** table);
/* Communicators that were made from it go on. Null is allowed. */
TUTTI_API tutti_status tutti_table_destroy(tutti_table* table);

/* These give -1 for null, or if there is no such rank. Hosts count from 0, in the file's order. */
TUTTI_API int tutti_table_size(const tutti_table* table);
TUTTI_API int tutti_table_host(const tutti_table* table, int rank);
TUTTI_API int tutti_table_device(const tutti_table* table, int rank);
/* Hexadecimal digits, equal for tables that say the same. Valid as long as the table. Empty
 * for null. */
TUTTI_API const char* tutti_table_digest(const tutti_table* table);

/* Joins the table's ranks, or with `ranks` only those `count` of them: ranks[i] becomes rank i, and
 * the others do not call. options->rank is the caller's rank in the new communicator. The table
 * supplies whichever of id, size, rendezvous, host and local_size are left at zero. */
TUTTI_API tutti_status tutti_comm_init_from_table(const tutti_table* table, const int* ranks,
                                                  int count, const tutti_comm_options* options,
                                                  tutti_comm** comm);

#ifdef __cplusplus
}
#endif

#endif
