/* Windows: memory that the ranks of a communicator read and write without its owner's help.
 * See docs/windows.md.
 *
 * Any thread may call, and several at once. Offsets and lengths are in bytes. A rank may be its own
 * peer.
 *
 * Ordering. One rank's calls on one window take effect at one peer in the order in which they were
 * made. So a wait that takes a signal sees the puts that came before it, and no earlier get sees
 * what is written afterwards. Nothing else orders a put: before a barrier, a message or a signal
 * to a third rank that is meant to announce it, flush.
 *
 * Errors. An access out of bounds, or to a window that has been freed, is
 * TUTTI_ERROR_INVALID_ARGUMENT, writes nothing, and leaves the communicator usable. A dead peer or
 * a timeout ends the communicator, as in any call. */
#ifndef TUTTI_WINDOW_H
#define TUTTI_WINDOW_H

#include <tutti/tutti.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TUTTI_ALL_PEERS (-1)

typedef struct tutti_window tutti_window;

/* A collective: opens `memory` to all ranks. It may be ordinary, but from tutti_alloc it is far
 * quicker to reach on this host. It must stay allocated until the window is closed. Sizes may
 * differ between ranks, and may be 0. A rank can have 256 windows on a communicator. */
TUTTI_API tutti_status tutti_window_create(tutti_comm* comm, void* memory, size_t bytes,
                                           tutti_window** window);
/* Frees this rank's part, without waiting for the others to do so. Afterwards peers' accesses fail,
 * as do this rank's calls and its unfinished waits. The handle and the mappings stay. */
TUTTI_API tutti_status tutti_window_close(tutti_window* window);
/* Closes it, and frees the handle. No other thread may be using that. Null is allowed. */
TUTTI_API tutti_status tutti_window_destroy(tutti_window* window);

/* The size of a rank's part. */
TUTTI_API tutti_status tutti_window_bytes(tutti_window* window, int peer, size_t* bytes);
/* A rank's part, for plain loads and stores, which a signal orders as it does puts. It is null
 * unless that is this rank's own, or is on this host and from tutti_alloc. Nothing checks these
 * accesses, so they must end before the peer closes its window. */
TUTTI_API tutti_status tutti_window_pointer(tutti_window* window, int peer, void** pointer);

/* Returns when `data` may be reused. A short put to another host may not have landed by then, and
 * its failure is reported by the next signal, get, fetch-and-add or flush with that peer. */
TUTTI_API tutti_status tutti_window_put(tutti_window* window, int peer, size_t offset,
                                        const void* data, size_t bytes);
/* Returns when `data` has been filled. */
TUTTI_API tutti_status tutti_window_get(tutti_window* window, int peer, size_t offset, void* data,
                                        size_t bytes);
/* Adds one to the signals that `peer` has had from this rank. Returns when that has happened. */
TUTTI_API tutti_status tutti_window_signal(tutti_window* window, int peer);
/* A put and then a signal, in less time than the two take. */
TUTTI_API tutti_status tutti_window_put_signal(tutti_window* window, int peer, size_t offset,
                                               const void* data, size_t bytes);
/* Takes one signal of `peer`, and waits for it if need be. */
TUTTI_API tutti_status tutti_window_wait(tutti_window* window, int peer);
/* The same, without blocking. Waits take the signals in the order in which they began. */
TUTTI_API tutti_status tutti_window_wait_start(tutti_window* window, int peer,
                                               tutti_request** request);
/* Adds to a 64-bit integer, whose address is a multiple of 8, atomically among all ranks' calls of
 * this function. It wraps around. `before` gets what it held, and may be null. */
TUTTI_API tutti_status tutti_window_fetch_add(tutti_window* window, int peer, size_t offset,
                                              int64_t value, int64_t* before);
/* Returns when this rank's earlier puts to `peer`, or to TUTTI_ALL_PEERS, have landed. */
TUTTI_API tutti_status tutti_window_flush(tutti_window* window, int peer);

#ifdef __cplusplus
}
#endif

#endif
