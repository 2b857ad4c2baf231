/* Calls on CUDA devices. This header needs none of CUDA's, and libtutti loads CUDA only when one of
 * these functions is called. docs/cuda.md has the limits, and says what has run on a GPU.
 *
 * Given a stream from tutti_stream_from_cuda, the collectives, sends and receives of tutti.h,
 * tutti_submit and tutti_quantised_all_reduce take device buffers. They check their arguments, put
 * their work on the CUDA stream and return. A CUDA graph can capture them.
 *
 * Buffers. A call uses them until the CUDA stream has passed it, as a kernel would, and a captured
 * call at each replay. No peer touches them before or after that. Everything else, such as arrays
 * of counts and programs, is copied.
 *
 * Order. All ranks issue a communicator's device collectives in one order, which is separate from
 * that of its host collectives. They run in that order even on different CUDA streams. Launching a
 * graph issues the calls that it has captured.
 *
 * Messages. The n-th send to a rank meets that rank's n-th receive from here, and their counts,
 * types and tags must be equal, but for TUTTI_ANY_TAG. There is no TUTTI_ANY_SOURCE and no
 * envelope. A long send holds its stream until it is received: submit sends and receives that
 * depend on each other as one batch. A batch's messages follow its collectives.
 *
 * Errors. A bad argument is returned at once. A mismatch, a timeout, a lost peer or an abort ends
 * the communicator: its device work then stops waiting and leaves `out` unspecified, so the CUDA
 * stream drains and the CUDA context stays usable. The cause is returned by tutti_comm_status, by
 * tutti_stream_synchronize and by later calls. Once the stream has passed a call, TUTTI_OK from
 * tutti_comm_status means that the call succeeded. */
#ifndef TUTTI_CUDA_H
#define TUTTI_CUDA_H

#include <tutti/tutti.h>

#ifdef __cplusplus
extern "C" {
#endif

/* TUTTI_OK if CUDA can be used. Otherwise TUTTI_ERROR_UNSUPPORTED, with a message that says what is
 * missing: Tutti's CUDA module, the driver or a device. */
TUTTI_API tutti_status tutti_cuda_check(void);

/* Wraps a cudaStream_t, which stays the caller's. Null is the legacy default stream. It makes no
 * CUDA call, so a handle may be made and destroyed for each call.
 *
 * tutti_stream_destroy only frees such a handle. tutti_stream_query and tutti_stream_copy act on
 * the CUDA stream. tutti_stream_synchronize waits for it, and returns the failure of any
 * communicator that was used with this handle. Host functions, Tutti's events and graphs, and fused
 * operations are refused with TUTTI_ERROR_UNSUPPORTED. */
TUTTI_API tutti_status tutti_stream_from_cuda(void* cuda_stream, tutti_stream** stream);

/* Binds this rank to the calling thread's current CUDA device, and allocates its window there.
 * Every rank calls, and waits for the others: it takes a place among the host collectives. A second
 * call does nothing.
 *
 * A communicator's first device call does this by itself. Call it beforehand if that call is being
 * captured, or is a message in which not all ranks take part. Destroying the communicator
 * aborts the calls and replays that are still queued. Its graphs must not be launched after that.
 */
TUTTI_API tutti_status tutti_comm_attach_cuda(tutti_comm* comm);

#ifdef __cplusplus
}
#endif

#endif
