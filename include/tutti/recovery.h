/* Going on without some ranks. See docs/recovery.md. */
#ifndef TUTTI_RECOVERY_H
#define TUTTI_RECOVERY_H

#include <tutti/tutti.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A flag: abort the parent first, which fetches the other ranks out of their calls. It changes
 * nothing if the parent has failed already. */
#define TUTTI_SHRINK_ABORT 1U

/* Zero it, then set struct_size; a field left at zero takes its default. */
typedef struct tutti_shrink_options {
  size_t struct_size;
  /* Ranks to leave out without waiting for them. They need not call; one that calls and lists
   * itself gets TUTTI_OK and null. Ranks that have ended need no listing. */
  const int* exclude;
  int exclude_count;
  unsigned flags;
  /* Seconds after which a rank that has not called, or has fallen silent, is left out. The default
   * is the parent's timeout, or 600 if that is infinite. */
  double timeout;
} tutti_shrink_options;

/* Every rank that is left calls, once for each parent, which need not have failed. They agree on
 * who is left, even if more ranks end meanwhile, and get a communicator of those ranks in their old
 * order, with the parent's options but not what tutti_comm_set_algorithm forced. The parent must
 * still be destroyed, before or after the child.
 *
 * A rank that the others have left out, or that is cut off from most of them, gets
 * TUTTI_ERROR_EXCLUDED. `options` may be null. */
TUTTI_API tutti_status tutti_comm_shrink(tutti_comm* parent, const tutti_shrink_options* options,
                                         tutti_comm** child);

/* The number that `rank` has in the communicator from which `comm` was shrunk, split or taken as a
 * subgroup. -1 for null, if there is no such rank, or if `comm` has no parent. */
TUTTI_API int tutti_comm_parent_rank(const tutti_comm* comm, int rank);

#ifdef __cplusplus
}
#endif

#endif
