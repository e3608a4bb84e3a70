/*
 * Collectives that leave the compute units to your kernels; docs/collectives.md has the rules in full.
 *
 * Arguments are NCCL's: counts and offsets are in elements of `datatype`, and `stream` is a cudaStream_t, a
 * hipStream_t or, on the CPU platform, one from anvil_stream_create(); null is the default stream. A call returns
 * once its work is queued, or refuses before anything is. Later faults show in anvil_comm_error().
 *
 * Buffers lie in registered windows. One that is called symmetric has the same window and offset on every rank.
 * One thread at a time makes a communicator's calls, and not while its windows are registered or deregistered.
 */
#ifndef ANVIL_COLL_H
#define ANVIL_COLL_H

#include "anvil.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The numbers of ncclDataType_t, which may be passed instead. */
enum anvil_datatype {
	ANVIL_INT8 = 0,
	ANVIL_UINT8 = 1,
	ANVIL_INT32 = 2,
	ANVIL_UINT32 = 3,
	ANVIL_INT64 = 4,
	ANVIL_UINT64 = 5,
	ANVIL_FLOAT16 = 6,
	ANVIL_FLOAT32 = 7,
	ANVIL_FLOAT64 = 8,
	ANVIL_BFLOAT16 = 9,
	ANVIL_FLOAT8_E4M3 = 10,
	ANVIL_FLOAT8_E5M2 = 11,
};

enum anvil_collective {
	ANVIL_ALL_GATHER = 0,
	ANVIL_ALL_TO_ALL = 1,
	ANVIL_ALL_TO_ALL_V = 2,
	ANVIL_SCATTER = 3,
	ANVIL_GATHER = 4,
	ANVIL_BROADCAST = 5,
	ANVIL_REDUCE = 6,
	ANVIL_ALL_REDUCE = 7,
	ANVIL_REDUCE_SCATTER = 8,
};

/* 1 if a platform, named as in struct anvil_comm_config, runs it on this machine. If 0, anvil_last_error() says why. */
ANVIL_API int anvil_coll_supported(const char *platform, enum anvil_collective collective);

/* Collective, and waits for the other ranks. The first collective calls it, if you have not. */
ANVIL_API int anvil_coll_init(struct anvil_comm *comm);
/* Local. Waits for queued collectives, but not for graphs. It may be called again; anvil_comm_destroy() does. */
ANVIL_API int anvil_coll_finalize(struct anvil_comm *comm);

/* `recv` is symmetric. In place if send == recv + rank * count. */
ANVIL_API int anvil_all_gather(const void *send, void *recv, size_t count, int datatype, struct anvil_comm *comm,
			       void *stream);

/* `count` elements go to each rank. `recv` is symmetric. */
ANVIL_API int anvil_all_to_all(const void *send, void *recv, size_t count, int datatype, struct anvil_comm *comm,
			       void *stream);

/*
 * Each array has an entry per rank, and is read before the call returns. Neither buffer need be symmetric, as each
 * rank tells its peers where it wants their blocks. `peer_offsets` is ignored, and may be null.
 */
ANVIL_API int anvil_all_to_all_v(const void *send, const size_t *send_counts, const size_t *send_offsets, void *recv,
				 const size_t *recv_counts, const size_t *recv_offsets, const size_t *peer_offsets,
				 int datatype, struct anvil_comm *comm, void *stream);

/* `recv` is symmetric, and only the root's `send` is used. Or in place: recv == send + rank * count. */
ANVIL_API int anvil_scatter(const void *send, void *recv, size_t count, int datatype, int root, struct anvil_comm *comm,
			    void *stream);

/* `send` is symmetric, and only the root's `recv` is used. Or in place: send == recv + rank * count. */
ANVIL_API int anvil_gather(const void *send, void *recv, size_t count, int datatype, int root, struct anvil_comm *comm,
			   void *stream);

/* Streams of the communicator's platform, for programs that also run without a GPU. */
ANVIL_API int anvil_stream_create(struct anvil_comm *comm, void **out);
/* Waits for the stream, then returns anvil_comm_error(); but 0 if its collectives completed before a peer's end. */
ANVIL_API int anvil_stream_synchronize(struct anvil_comm *comm, void *stream);
/* Accepts null. */
ANVIL_API void anvil_stream_destroy(struct anvil_comm *comm, void *stream);

#ifdef __cplusplus
}
#endif

#endif
