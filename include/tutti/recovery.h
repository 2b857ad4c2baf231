/* Going on without some ranks, and with new ones. See docs/recovery.md. */
#ifndef TUTTI_RECOVERY_H
#define TUTTI_RECOVERY_H

#include <tutti/tutti.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A flag: abort the parent first, which fetches the other ranks out of their calls. It changes
 * nothing if the parent has failed already. */
#define TUTTI_SHRINK_ABORT 1U
/* A flag: go on even if most ranks are out of reach. If they are only cut off, and go on too, there
 * are then two jobs. Pass it on every rank. */
#define TUTTI_SHRINK_WITHOUT_MAJORITY 2U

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

/* Zero it, then set struct_size; a field left at zero takes its default. Pass the same on every
 * rank. */
typedef struct tutti_grow_options {
  size_t struct_size;
  /* How many ranks a grow admits. The default is whoever comes first: one newcomer, or all ranks of
   * one communicator. */
  int count;
  /* Seconds to wait for the other side. The default is the parent's set-up timeout. */
  double timeout;
  /* The "host" or "host:port" of the growing communicator's rank 0, if the id does not say. */
  const char* rendezvous;
} tutti_grow_options;

/* Every rank calls, with one id, which must come from a name or from the host of rank 0, and may
 * serve many calls. They get a communicator in which they keep their numbers, and the ranks that
 * called tutti_comm_join or tutti_comm_merge with that id follow. It has the parent's options. The
 * parent goes on working, also if this fails. `options` may be null. */
TUTTI_API tutti_status tutti_comm_grow(tutti_comm* parent, const tutti_unique_id* id,
                                       const tutti_grow_options* options, tutti_comm** child);
/* For a newcomer: waits for a communicator that grows under the options' id, for their set-up
 * timeout at most. Their rank and size are not read. */
TUTTI_API tutti_status tutti_comm_join(const tutti_comm_options* options, tutti_comm** comm);
/* Likewise for all ranks of a communicator, which keep their order, and the parent. */
TUTTI_API tutti_status tutti_comm_merge(tutti_comm* parent, const tutti_unique_id* id,
                                        const tutti_grow_options* options, tutti_comm** child);

/* The number that `rank` has in the communicator from which this rank made `comm`. -1 for null, if
 * there is no such rank, if it was not in that one, or if `comm` has no parent. */
TUTTI_API int tutti_comm_parent_rank(const tutti_comm* comm, int rank);

#ifdef __cplusplus
}
#endif

#endif
